"""The algorithms. Each file holds what its paper holds: networks, targets and losses."""
