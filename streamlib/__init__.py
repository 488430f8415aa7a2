"""streamlib feeds training loops: describe a pipeline, and worker processes deliver its rows in a fixed order."""

import sys
from typing import TYPE_CHECKING

if sys.platform == "win32":
    raise ImportError("streamlib needs Unix sockets and POSIX signals, which Windows lacks. Use it under WSL 2.")

from streamlib._base import compat

__version__ = "0.1.0"

if TYPE_CHECKING:
    from streamlib._public import *  # noqa: F403

# The names are imported on first use, so that a slot generator's script, which starts once per file, loads no NumPy.
__getattr__, __dir__ = compat.lazy_package("")
