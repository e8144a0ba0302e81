episodes: 2
tasks:
  plain/dot: {}
  short/dot: {max_steps: 3}
