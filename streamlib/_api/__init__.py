"""`Dataset` and its methods, its iterators, and the samplers."""
