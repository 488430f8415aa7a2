"""A plan at work. Start with `runner.py`, on which every iterator and loader sits."""
