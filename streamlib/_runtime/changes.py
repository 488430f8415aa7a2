"""Changes that the user makes to their objects between epochs, as with `set_epoch`."""

import mmap
import sys
from typing import Any

from streamlib._graph.contract import Op, Where
from streamlib._graph.reach import attributes_of, has_set_epoch, reachable

_SHARING = ("multiprocessing", "multiprocess", "ray")  # the packages whose objects are one for all processes


class Changes:
    """Looks at the user's objects just before the workers get their copies."""

    def __init__(self, ops: list[Op], debug: bool) -> None:
        users = [op for op in ops if op.user_code]
        found = [(op, value) for op in users for _, value in reachable(op.recipe().contents)]
        # Whether the next epoch must wait until it is asked for. An iterable may list files or the like as it opens.
        self.reach_workers = any(op.passes_made() is not None for op in users) or any(
            has_set_epoch(value) or _is_shared(value) for _, value in found
        )
        here = {id(value) for op, value in found if debug or op.where is Where.CALLING_THREAD}
        self._copied = [
            (op, value, _epochs(value)) for op, value in found if has_set_epoch(value) and id(value) not in here
        ]

    def missed(self) -> str | None:
        """The warning, if `set_epoch` has changed an object of which the workers hold a copy."""
        for op, value, epochs in self._copied:
            if _epochs(value) != epochs:
                return (
                    f"{type(value).__name__}.set_epoch() has no effect on {op.label}, whose workers hold a copy from "
                    "when they started. Create an iterator after each call, as `for row in dataset` does, or pass "
                    "python_multiprocessing=False."
                )
        return None


def _epochs(value: Any) -> dict[str, int]:
    return {name: each for name, each in attributes_of(value).items() if "epoch" in name and type(each) is int}


def _is_shared(value: Any) -> bool:
    """Whether a worker's copy sees what the trainer writes to it."""
    kind, torch = type(value), sys.modules.get("torch")
    if kind is mmap.mmap:
        return not value.closed and not memoryview(value).readonly
    if torch and kind in (torch.Tensor, torch.nn.Parameter):  # a subclass may refuse to say, as a lazy layer's does
        return bool(value.layout == torch.strided and value.is_shared())
    return any(str(base.__module__).partition(".")[0] in _SHARING for base in kind.__mro__)
