"""An object of any kind as bytes, which hold its arrays and tensors beside its pickle instead of inside it.

    | 0 | count | size of the pickle | size of each buffer | pickle | buffer | buffer |

The numbers are little-endian int64, and each part is padded to 16 bytes. An object without buffers is just its pickle,
which never begins with 0. Caches hold these bytes, so this is a stored format.
"""

import struct
from typing import Any

import numpy as np

from streamlib.workers import dumps_apart, loads

_ALIGNMENT = 16


def to_bytes(value: Any) -> bytes:
    data, buffers = dumps_apart(value)
    parts: list[Any] = [data, *buffers]
    if buffers:
        parts.insert(0, struct.pack(f"<{len(parts) + 2}q", 0, len(parts), *map(len, parts)))
    return b"".join([piece for part in parts for piece in (part, bytes(-len(part) % _ALIGNMENT))])


def from_bytes(data: np.ndarray) -> Any:
    """Its arrays are views of `data`, if that can be written to and is aligned."""
    if data[0]:
        return loads(data.data)
    if not data.flags.writeable or data.ctypes.data % _ALIGNMENT:
        data = data.copy()
    (count,) = struct.unpack_from("<q", data.data, 8)
    end, parts = 8 * (count + 2), []
    for size in struct.unpack_from(f"<{count}q", data.data, 16):
        start = end + -end % _ALIGNMENT
        parts.append(data[start : (end := start + size)])
    return loads(parts[0].data, buffers=parts[1:])
