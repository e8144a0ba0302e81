"""A small helper in C++, for the sums and the steps that a job makes thousands of times a second.

pip builds it if it finds a compiler. It knows nothing of MPI, so it works with any. Without it, jobs are only slower.
"""
