"""Text in any of its forms (`U`, `S` or object arrays, lists, `str`, `bytes`) as Python strings."""

from typing import Any

import numpy as np


def strings_of(prefix: str, value: Any, encoding: str = "utf-8") -> tuple[list[str], tuple[int, ...]]:
    """The items in order, and their shape. An error starts with `prefix`."""
    array = value if isinstance(value, np.ndarray) else np.asarray(value, object)
    items = array.ravel().tolist()
    if array.dtype.kind != "U":
        items = [_string(prefix, item, encoding) for item in items]
    return items, array.shape


def _string(prefix: str, item: Any, encoding: str) -> str:
    if isinstance(item, str):
        return item
    if not isinstance(item, bytes):
        raise RuntimeError(f"{prefix}: input is not string datatype: got {item!r:.80}.")
    try:
        return item.decode(encoding)
    except UnicodeDecodeError as error:
        raise RuntimeError(
            f"{prefix}: {item!r:.80} is not {encoding} text ({error.reason}). Decode it first."
        ) from None


def to_str(array: np.ndarray, encoding: str = "utf8") -> np.ndarray:
    """Decode an array of bytes to an array of `str`. Text that is decoded already stays as it is.

    Args:
        array: The bytes, in an array of any shape.
        encoding: The encoding that they are in.

    Example:
        >>> ds.text.to_str(np.array([b"cafe"])).tolist()
        ['cafe']
    """
    items, shape = strings_of("to_str", array, encoding)
    return np.array(items, str).reshape(shape)


def to_bytes(array: np.ndarray, encoding: str = "utf8") -> np.ndarray:
    """Encode an array of text to an array of bytes.

    Args:
        array: The text, in an array of any shape.
        encoding: The encoding to use.
    """
    items, shape = strings_of("to_bytes", array, encoding)
    return np.array([item.encode(encoding) for item in items], bytes).reshape(shape)


def check_string(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, got {value!r}.")
    return str(value)
