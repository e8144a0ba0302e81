"""Neural networks, as Flax modules."""
