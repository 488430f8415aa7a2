"""The wire format: a message becomes a msgpack header that points at its arrays.

A message is made of None, numbers, text, lists, dicts and arrays. In the header an array is the extension
`[dtype, shape, slot, offset]`. Anything else is the extension `[pickle, [size, slot, offset] of each buffer]`, so
that the arrays inside it travel as the others do.
"""

import pickle
import traceback
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import cloudpickle
import msgpack
import numpy as np

from .pickles import dumps_apart

_ARRAY, _PICKLE = 1, 2
_BYTE = np.dtype(np.uint8)
_PROTOCOL = 4  # under 5, a read-only array would arrive read-only
_KEPT_HEADER_BYTES = 1 << 20  # an encoder's buffers never shrink, so one that has made more is dropped

loads = pickle.loads
_new_tuple = tuple.__new__  # ExtType's own constructor checks its arguments, which takes longer than packing them


def dumps(value: Any) -> bytes:
    """Pickle classes and functions by name where they have one, else by value."""
    try:
        return pickle.dumps(value, _PROTOCOL)
    except (pickle.PicklingError, AttributeError):
        return cloudpickle.dumps(value, _PROTOCOL)


class _Encoder:
    """It is used again, as each of msgpack's packers takes a large buffer from the heap."""

    locate: Callable[[np.ndarray], tuple[int, int]]

    def __init__(self) -> None:
        self.pack = msgpack.Packer(default=self._extension, strict_types=True, unicode_errors="surrogatepass").pack
        self._pack = msgpack.Packer().pack

    def _extension(self, value: Any) -> msgpack.ExtType:
        if type(value) is np.ndarray and (name := (_name.__wrapped__ if value.dtype.metadata else _name)(value.dtype)):
            return _new_tuple(msgpack.ExtType, (_ARRAY, self._pack((name, value.shape, *self.locate(value)))))
        data, buffers = dumps_apart(value)
        return msgpack.ExtType(_PICKLE, self._pack((data, [(len(buffer), *self.locate(buffer)) for buffer in buffers])))


_encoders: list[_Encoder] = []  # that no thread is using


def encode(message: Any, locate: Callable[[np.ndarray], tuple[int, int]]) -> bytes:
    """The header for a message. `locate` gives each array its slot and offset."""
    try:
        encoder = _encoders.pop()
    except IndexError:
        encoder = _Encoder()
    encoder.locate = locate
    try:
        header: bytes = encoder.pack(message)
    finally:
        del encoder.locate  # which holds the arrays
    if len(header) < _KEPT_HEADER_BYTES:
        _encoders.append(encoder)
    else:
        vars(encoder).clear()
    return header


def decode(header: Any, fetch: Callable[[np.dtype, list[int], int, int], np.ndarray]) -> Any:
    """The message of a header. `fetch` makes an array from its dtype, shape, slot and offset."""

    def extension(code: int, data: bytes) -> Any:
        if code == _PICKLE:
            data, buffers = msgpack.unpackb(data)
            return loads(data, buffers=[fetch(_BYTE, [size], slot, offset) for size, slot, offset in buffers])
        name, shape, slot, offset = msgpack.unpackb(data)
        return fetch(_dtype(name), shape, slot, offset)

    return msgpack.unpackb(header, ext_hook=extension, strict_map_key=False, unicode_errors="surrogatepass")


@lru_cache(256)
def _name(dtype: np.dtype) -> str | bytes | None:
    """Equal dtypes may differ in their metadata, so those that have any must pass the cache by."""
    if dtype.hasobject:
        return None
    return dtype.str if np.dtype(dtype.str) == dtype and not dtype.metadata else dumps(dtype)


@lru_cache(256)
def _dtype(name: str | bytes) -> np.dtype:
    return np.dtype(name) if isinstance(name, str) else loads(name)


def pack_error(error: BaseException, depth: int = 8) -> list[Any]:
    """An exception with its causes. Unpickling would call its constructor, which often takes other arguments."""
    text = "".join(traceback.format_exception_only(error)).strip()
    forms = []
    for value in (error, (type(error), error.args, vars(error)), (type(error), (text,), {})):
        try:
            forms.append(dumps(value))
        except Exception:
            continue
    return [text, forms, pack_error(error.__cause__, depth - 1) if error.__cause__ and depth else None]


def unpack_error(packed: list[Any]) -> BaseException:
    text, forms, cause = packed
    error: BaseException = RuntimeError(text)
    for form in forms:
        try:
            value = loads(form)
            if isinstance(value, tuple):
                kind, args, attributes = value
                value = kind.__new__(kind)
                value.args = args
                vars(value).update(attributes)
            elif "".join(traceback.format_exception_only(value)).strip() != text:
                continue  # the constructor has wrapped its message a second time
        except Exception:
            continue
        error = value
        break
    error.__cause__ = unpack_error(cause) if cause else None
    return error
