"""streamlib feeds training loops: describe a pipeline, and worker processes deliver its rows in a fixed order."""

import sys
from typing import TYPE_CHECKING

from streamlib._base import compat

__version__ = "0.1.0"

if TYPE_CHECKING:
    from streamlib._frameworks.torch.accelerating import patch_accelerate as patch_accelerate
    from streamlib._frameworks.torch.data_loader.loader import DataLoader as DataLoader
    from streamlib._public import *  # noqa: F403

_LOADER = "_frameworks.torch.data_loader." + ("windows" if sys.platform == "win32" else "loader")

# The names are imported on first use, so that a slot generator's script, which starts once per file, loads no NumPy.
__getattr__, __dir__ = compat.lazy_package(
    "", with_torch={"DataLoader": _LOADER, "patch_accelerate": "_frameworks.torch.accelerating"}
)
