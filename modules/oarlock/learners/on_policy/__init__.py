"""The learner of PPO and its relatives. Start with method.py, then learner.py and update.py."""
