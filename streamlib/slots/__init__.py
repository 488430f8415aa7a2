"""Paddle's slot data: generators that write it, a check of them, and datasets that read it as batches."""

from typing import TYPE_CHECKING

from streamlib._base import compat

# A generator's script starts once per file, so only the names that need no NumPy are imported at once.
from .generators import *  # noqa: F403

if TYPE_CHECKING:
    from ._public import *  # noqa: F403

__getattr__, __dir__ = compat.lazy_package("slots")
