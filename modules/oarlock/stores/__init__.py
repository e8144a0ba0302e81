"""Files that outlive a job: the run folder, models and checkpoints."""
