"""What every paper leaves out: buffers, minibatches, collectives, optimizers and checkpoints."""
