"""A user's row into its two records."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec
import numpy as np

from streamlib._base.errors import BadValue

from .packing import pack
from .schema import MindField, MindSchema

_NO_RAW_FIELDS, _NO_BLOB_FIELDS = {"id": 0}, bytes(4)  # what MindSpore stores in their place
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # from here on, a float rounds to infinity
_PYTHON_TYPES = {"int32": int, "int64": int, "float32": float, "float64": float, "string": str, "bytes": bytes}


def encoder(schema: MindSchema) -> Callable[[Any], tuple[bytes, bytes]]:
    """A function that gives a row's raw record and its blob record, or raises `BadValue`."""
    raw_fields, blob_fields = schema.raw_fields, [(field, schema.packs(field)) for field in schema.blob_fields]

    def encode(row: Any) -> tuple[bytes, bytes]:
        if not isinstance(row, Mapping):
            raise BadValue(f"a row must be a dict, got {row!r:.80}.")
        if missing := [name for name in schema.fields if name not in row]:
            raise BadValue(f"it lacks the field {missing[0]!r}, and has {list(row)!r:.200}.")
        raw = {field.name: checked(field, row[field.name]) for field in raw_fields}
        blobs = [_stored(checked(field, row[field.name]), packed) for field, packed in blob_fields]
        if len(blobs) > 1:
            blobs = [piece for blob in blobs for piece in (len(blob).to_bytes(8, "big"), blob)]
        return msgspec.msgpack.encode(raw or _NO_RAW_FIELDS), b"".join(blobs) if blobs else _NO_BLOB_FIELDS

    return encode


def checked(field: MindField, value: Any) -> Any:
    """The value as an array of the field's shape, or as a plain Python one. Nothing is cast."""
    name = field.name
    if field.shape is not None:
        if not isinstance(value, np.ndarray) or value.dtype != field.type or hasattr(value, "mask"):
            raise _misfit(field, value, f" Pass np.array(value, np.{field.type}).")
        if field.misfits(value.size):
            raise _misfit(field, value)
        return value.reshape(field.shape)
    kind = _PYTHON_TYPES[field.type]
    if isinstance(value, np.generic | np.ndarray) and value.dtype.name == field.type and not value.ndim:
        value = value.item()
    if not isinstance(value, kind) or isinstance(value, bool):
        raise _misfit(field, value, f" Pass a Python {kind.__name__}.")
    if isinstance(value, str):
        return _text(name, value)
    if isinstance(value, int | float) and not _in_range(field.type, value):
        raise BadValue(f"field {name!r} holds {value}, which does not fit {field.type}.")
    return kind(value)


def _in_range(kind: str, number: float) -> bool:
    if kind.startswith("int"):
        return -(limit := 2**31 if kind == "int32" else 2**63) <= number < limit
    return kind == "float64" or not _FLOAT32_OVERFLOW <= abs(number) < np.inf


def _text(name: str, value: str) -> str:
    try:
        text = value.encode().decode()
    except UnicodeError as error:
        raise BadValue(f"field {name!r} cannot be stored as UTF-8: {error}. Declare it as bytes.") from None
    if text.endswith("\0"):
        raise BadValue(f"field {name!r} ends in NUL, which NumPy would drop when it is read. Declare it as bytes.")
    return text


def _misfit(field: MindField, value: Any, way_out: str = "") -> BadValue:
    shown = f"{value.dtype} of shape {list(value.shape)}" if isinstance(value, np.ndarray) else f"{value!r:.80}"
    return BadValue(f"field {field.name!r} is {field}, but got the {type(value).__name__} {shown}.{way_out}")


def _stored(value: bytes | np.ndarray, packed: bool) -> bytes:
    if isinstance(value, bytes):
        return value
    return pack(value) if packed else value.tobytes()
