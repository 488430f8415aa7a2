"""One framed record, checked and read by feature name in plain Python."""

from collections.abc import Iterator
from contextlib import contextmanager

from streamlib._base.errors import BadRow
from streamlib._sources.schema import Field

from . import frames
from .example import BYTES, FIELD_2, KIND_NAMES, NO_KIND, Feature, Malformed, decode, entries, steps
from .features import DTYPES, Value

_NOTHING = Feature(NO_KIND, [])


class Record:
    """Its sequences are decoded only if a column needs one, as an `Example` may have anything there."""

    def __init__(self, record: bytes) -> None:
        self._payload = record[frames.HEADER : -frames.FOOTER]
        if frames.checksum(self._payload) != int.from_bytes(record[-frames.FOOTER :], "little"):
            raise BadRow(0, "the checksum of the record's payload does not match. The file is damaged.")
        with _read_as("Example"):
            self.features = decode(self._payload)

    def sequence_names(self) -> list[str]:
        try:
            return [name for name, _ in entries(self._payload, FIELD_2)]
        except Malformed:
            return []

    def left_out(self, columns: set[str]) -> list[tuple[str, str]]:
        """What it holds that these columns do not read: ("feature" or "sequence", name)."""
        sequences = set(self.sequence_names()) - (columns - self.features.keys())
        features = self.features.keys() - columns
        return sorted([*(("feature", name) for name in features), *(("sequence", name) for name in sequences)])

    def lacks_or_has_one(self, field: Field) -> bool:
        """Whether it has no list for this column, or one of exactly one value."""
        if (feature := self.features.get(field.name)) is None:
            return field.name not in self.sequence_names()
        if feature.kind == BYTES:
            return field.dtype.kind == "U" and len(feature.pieces) == 1
        return feature.kind == NO_KIND or sum(map(len, feature.pieces)) == DTYPES[feature.kind].itemsize

    def value(self, name: str, optional: bool) -> Value:
        """Of a feature and a sequence with one name, the feature."""
        if (feature := self.features.get(name, _NOTHING)).kind != NO_KIND:
            return feature
        if name not in self.features:
            with _read_as("SequenceExample"):
                if (parts := dict(entries(self._payload, FIELD_2)).get(name)) is not None:
                    return _of_one_kind(name, steps(parts))
        if optional:
            return _NOTHING
        way_out = f"Give it a value with fill_nulls={{{name!r}: ...}}, or"
        if name in self.features:
            raise BadRow(
                0, f"feature {name!r} holds no list, not even an empty one. {way_out} leave it out of columns_list."
            )
        raise BadRow(
            0,
            f"failed to find column name {name!r} among the record's features "
            f"{sorted([*self.features, *self.sequence_names()])}. {way_out} name in columns_list only the features "
            "that every record has.",
        )


@contextmanager
def _read_as(message: str) -> Iterator[None]:
    try:
        yield
    except Malformed as error:
        raise BadRow(0, f"the record cannot be read as a tf.train.{message}: {error}.") from None


def _of_one_kind(name: str, sequence: list[Feature]) -> list[Feature]:
    if len(kinds := sorted({step.kind for step in sequence} - {NO_KIND})) > 1:
        found = " and ".join(KIND_NAMES[kind] for kind in kinds)
        raise BadRow(0, f"the steps of sequence {name!r} are {found}. Leave it out of columns_list.")
    return sequence
