"""MindRecord files as a source. `_io/mindrecord/` has the format."""
