"""Workloads, the plain transcriptions that they are timed against, and drawn data. Tests use the last two."""
