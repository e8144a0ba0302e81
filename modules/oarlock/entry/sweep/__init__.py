"""Many training runs in one launch."""
