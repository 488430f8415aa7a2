"""What a pipeline is made of. Start with `contract.py`, which says what every operator must state."""
