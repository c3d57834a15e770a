"""A model under a memory limit, which runs large inputs in overlapping tiles."""
