"""Stored experience for off-policy agents."""
