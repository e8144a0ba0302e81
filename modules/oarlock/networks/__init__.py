"""Neural networks and their optimizer."""
