"""The algorithms, and the worker that collects their experience."""
