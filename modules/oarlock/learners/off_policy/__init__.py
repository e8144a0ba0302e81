"""The learner of SAC, DDPG and their relatives. Start with method.py, then learner.py and update.py."""
