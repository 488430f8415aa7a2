"""Fronts on a `Runner` that give what a framework's own loader would give."""
