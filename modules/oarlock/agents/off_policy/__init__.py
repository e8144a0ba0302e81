"""What SAC, DDPG and their relatives share: replay, warm-up, target networks and the compiled run of updates."""
