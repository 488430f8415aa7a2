"""Blocks and their columns, and the way of users' values into them and out again."""
