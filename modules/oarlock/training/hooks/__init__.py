"""The periodic work at an iteration's end: evaluation, models, videos and profiles."""
