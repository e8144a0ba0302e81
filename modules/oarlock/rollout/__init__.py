"""Collecting experience: the policy acts, and the rank's environments step."""
