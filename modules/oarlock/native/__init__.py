"""A small helper in C++, for the two places where compiled code calls out thousands of times a second.

pip builds it if it finds a compiler. It knows nothing of MPI, so it works with any. Without it, jobs are only slower.
"""
