"""The one training loop, and what happens periodically in it."""
