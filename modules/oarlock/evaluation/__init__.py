"""Playing episodes to score a policy, apart from training."""
