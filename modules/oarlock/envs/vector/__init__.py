"""The back ends that step many environments at once."""
