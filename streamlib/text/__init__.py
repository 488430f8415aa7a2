"""Transforms of text, for `map` or to be called directly."""

from .to_number import ToNumber

__all__ = ["ToNumber"]
