"""General transforms, for `map` or to be called directly."""

from .. import compat

__all__: list[str] = []

__getattr__ = compat.module_getattr("transforms")
