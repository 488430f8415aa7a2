"""What `streamlib.DataLoader` is on Windows, where the engine does not run."""

import warnings
from typing import Any

from torch.utils import data

from streamlib._base.errors import PipelineWarning


class DataLoader(data.DataLoader[Any]):
    """torch's own loader. It has no saved state, so `snapshot_every_n_steps` has nothing to do."""

    _warned = False

    def __init__(self, *arguments: Any, snapshot_every_n_steps: int | None = 1, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        if not DataLoader._warned:
            DataLoader._warned = True
            warnings.warn(
                "On Windows, streamlib.DataLoader works as torch's own, without state_dict, recovery or the speed. "
                "Use WSL 2 for those.",
                PipelineWarning,
                stacklevel=2,
            )
