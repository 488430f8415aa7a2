"""The user's objects that tell their own place by `state_dict`, as torchdata's loader asks them to."""

import sys
from typing import Any


def is_stateful(value: Any) -> bool:
    """The state of a torch module is its weights."""
    methods = all(callable(getattr(type(value), name, None)) for name in ("state_dict", "load_state_dict"))
    return methods and not isinstance(value, getattr(sys.modules.get("torch.nn"), "Module", ()))


def is_hugging_face(source: Any) -> bool:
    return isinstance(source, getattr(sys.modules.get("datasets.iterable_dataset"), "IterableDataset", ()))


def loses_rows(source: Any) -> bool:
    """Hugging Face's manual says that a state leaves out a shuffle's buffer, and may skip a batch of Arrow tables."""

    def lossy(step: Any) -> bool:
        held = vars(step)
        inputs = [*held.get("ex_iterables", ()), *filter(None, [held.get("ex_iterable"), held.get("_ex_iterable")])]
        tables = held.get("batched") and getattr(held.get("formatting"), "is_table", False)
        return type(step).__name__.startswith("BufferShuffled") or bool(tables) or any(map(lossy, inputs))

    return is_hugging_face(source) and lossy(source)


def forget_loaded_state(source: Any) -> None:
    """Once it has begun from a loaded state. A Hugging Face stream would start every later pass from there too."""
    if is_hugging_face(source):
        source.load_state_dict(None)
