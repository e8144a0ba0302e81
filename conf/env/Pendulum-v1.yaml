# A file here, named after an environment's id, holds env.* settings for all agents. No id needs one.
kwargs: {}
