"""Gradients of the whole job's minibatch, and the optimizers and schedules that all agents share."""
