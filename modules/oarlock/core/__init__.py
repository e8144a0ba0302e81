"""Types and protocols that every layer shares."""
