"""The processes of a job: joining, placement and collectives."""
