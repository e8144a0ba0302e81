"""Building one training run from its settings."""
