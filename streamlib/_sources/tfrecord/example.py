"""TensorFlow's `Example` and `SequenceExample`, decoded in plain Python: the definition that the kernels are held to.

    Example       1: Features, and in a SequenceExample  2: FeatureLists
    Features      1: entries, each with  1: name  2: Feature
    FeatureLists  1: entries, each with  1: name  2: a sequence
    a sequence    1: its steps, each a Feature
    Feature       one of  1: BytesList  2: FloatList  3: Int64List
    a list        1: its values, one to a field or (numbers only) packed

Protocol Buffers' rules apply: unknown fields are skipped, a message that comes twice is merged, and of two entries
with one name, or two kinds of list in one Feature, the later wins.
"""

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

MAX_VALUES = 1 << 26  # in one feature
MAX_NESTING = 64  # of groups, which only unknown fields can be

# The kinds of list, numbered as Feature's fields are.
NO_KIND, BYTES, FLOATS, INTS = range(4)
KIND_NAMES = ("a Feature with no list", "a BytesList", "a FloatList", "an Int64List")

# A field's tag is its number times 8, plus one of these wire types.
VARINT, FIXED64, SIZED, GROUP, END_GROUP, FIXED32 = range(6)
FIELD_1, FIELD_2, FIELD_3 = (8 * number + SIZED for number in (1, 2, 3))
ONE_INT, ONE_FLOAT = 8 + VARINT, 8 + FIXED32

_USUAL_TAGS = frozenset([FIELD_1, FIELD_2, FIELD_3])
_CONTINUED = bytes(range(128, 256))  # the bytes that do not end a varint


class Malformed(Exception):
    """The record cannot be decoded, for the reason given."""


class Feature(NamedTuple):
    kind: int
    pieces: list[bytes]  # the byte strings, or runs of little-endian float32 or int64 values


def decode(payload: bytes) -> dict[str, Feature]:
    return {name: reduce(_merge, parts, Feature(NO_KIND, [])) for name, parts in entries(payload, FIELD_1)}


def steps(parts: list[memoryview]) -> list[Feature]:
    """Of a sequence."""
    return [_merge(Feature(NO_KIND, []), step) for part in parts for step in _contents(part, FIELD_1)]


def entries(payload: bytes, tag: int) -> Iterator[tuple[str, list[memoryview]]]:
    """The features (`FIELD_1`) or the sequences (`FIELD_2`): each name, with the parts of its message."""
    maps = _contents(memoryview(payload), tag)  # views, or each level of a large record would copy it
    return (_entry(entry) for each in maps for entry in _contents(each, FIELD_1))


def _entry(entry: memoryview) -> tuple[str, list[memoryview]]:
    name, parts = "", []
    for tag, content in _fields(entry):
        if tag == FIELD_1:
            try:
                name = str(content, "utf-8")
            except UnicodeDecodeError:
                raise Malformed(f"the feature name {bytes(content[:40])!r} is not UTF-8") from None
        elif tag == FIELD_2:
            parts.append(content)
        else:  # some protobuf libraries skip such a field, and others the whole entry
            raise Malformed(f"an entry of the feature map holds the tag {tag:#04x}, which is neither name nor value")
    return name, parts


def _merge(feature: Feature, message: memoryview) -> Feature:
    for tag, content in _fields(message):
        if tag in (FIELD_1, FIELD_2, FIELD_3):
            if tag // 8 != feature.kind:
                feature = Feature(tag // 8, [])
            feature.pieces.extend(_pieces(feature.kind, content))
    _limit(len(feature.pieces) if feature.kind == BYTES else sum(map(len, feature.pieces)) // _width(feature.kind))
    return feature


def _width(kind: int) -> int:
    return 8 if kind == INTS else 4


def _pieces(kind: int, message: memoryview) -> list[bytes]:
    if kind == BYTES:
        return list(map(bytes, _contents(message, FIELD_1)))
    packed = bytearray()
    for run in _contents(message, FIELD_1, ONE_FLOAT if kind == FLOATS else ONE_INT):
        if kind == FLOATS and len(run) % 4:
            raise Malformed(f"a FloatList holds {len(run)} bytes, which is not a multiple of 4")
        if kind == INTS and run and run[-1] > 127:
            raise Malformed("an Int64List ends inside a number")
        packed += run
    return [bytes(packed) if kind == FLOATS else _integers(packed)]


def _integers(packed: bytearray) -> bytes:
    _limit(len(packed.translate(None, _CONTINUED)))
    values, at = bytearray(), 0
    while at < len(packed):
        value, at = (packed[at], at + 1) if packed[at] < 128 else _varint(packed, at, 10)
        values += (value & 0xFFFF_FFFF_FFFF_FFFF).to_bytes(8, "little")
    return bytes(values)


def _limit(count: int) -> None:
    if count > MAX_VALUES:
        raise Malformed(f"a feature holds {count} values, and the limit is {MAX_VALUES}")


def _contents(message: memoryview, *tags: int) -> Iterator[memoryview]:
    return (content for tag, content in _fields(message) if tag in tags)


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Each field's tag and bytes. A group is checked and comes as one field without content."""
    at, end = 0, len(message)
    groups: list[int] = []
    while at < end:
        tag, size = message[at], message[at + 1] if at + 1 < end else 0
        if tag in _USUAL_TAGS and size < 128 and at + 2 + size <= end and not groups:  # as nearly every field is
            yield tag, message[at + 2 : (at := at + 2 + size)]
            continue
        tag, start = _varint(message, at, 5)
        number, wire = divmod(tag, 8)
        if not 0 < number < 1 << 29 or wire > FIXED32:
            raise Malformed(f"{tag:#04x} is not a field's tag")
        if wire == VARINT:
            _, at = _varint(message, start, 10)
        elif wire == SIZED:
            size, start = _varint(message, start, 5)
            at = start + size
        else:
            at = start + {FIXED64: 8, FIXED32: 4}.get(wire, 0)
        if at > end:
            raise Malformed(f"a field of {at - start} bytes has only {end - start} left in its message")
        if wire == GROUP:
            groups.append(number)
            if len(groups) > MAX_NESTING:
                raise Malformed(f"groups are nested deeper than the limit of {MAX_NESTING}")
        elif wire == END_GROUP and (not groups or groups.pop() != number):
            raise Malformed(f"group {number} ends without having begun")
        if not groups:
            yield tag, message[start:at]
    if groups:
        raise Malformed(f"group {groups[-1]} never ends")


def _varint(data: memoryview | bytearray, at: int, longest: int) -> tuple[int, int]:
    """The number that starts at `at`, and where it ends."""
    value = shift = 0
    for byte in data[at : at + longest]:
        value |= (byte & 127) << shift
        shift += 7
        if byte < 128:
            return value, at + shift // 7
    raise Malformed(f"a number is longer than {longest} bytes" if shift == 7 * longest else "a number is cut off")
