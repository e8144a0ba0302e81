"""From finished or running runs to curves and tables."""
