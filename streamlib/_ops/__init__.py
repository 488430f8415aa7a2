"""The steps of a pipeline, one to a file."""
