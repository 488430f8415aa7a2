"""A list of files as a source: their order in each pass, their shards, and how a row's location in them is named."""

import os
from enum import StrEnum
from functools import partial
from typing import Any, Self

import numpy as np

from streamlib._base import checks, row_order
from streamlib._base.randomness import Draw, key_for, permutation
from streamlib._base.ranks import Shard
from streamlib._graph.contract import Code, Source, Where
from streamlib._graph.node import Node
from streamlib._graph.recipe import Recipe, digest
from streamlib._io import filesystem
from streamlib._io.records import Format
from streamlib._io.urls import Url
from streamlib._ops import shuffle as buffered

from . import interleave

_LOCATION_BITS = 63 - row_order.FILE_BITS  # a row's origin is its file's number, then its line, offset or row
WHOLE = Shard(1, 0, "pad")

WITHOUT_ROWS = "pass shuffle=Shuffle.BLOCKS, or for a full shuffle call cache().shuffle(Shuffle.ROWS)."
_FOR_STREAMS = f"These files cannot take Shuffle.ROWS, so {WITHOUT_ROWS}"


class Shuffle(StrEnum):
    """How a source orders its rows. Pass it as `shuffle`.

    Attributes:
        FALSE: One file after another, as with `shuffle=False`.
        FILES: The files in a new order on each pass.
        GLOBAL: `FILES`, and then `shuffle(10000)`, as with `shuffle=True` or None. That does not mix a large sorted
            file. `num_samples` cuts before the buffer.
        ROWS: A full permutation, which is computed for each position and so takes no memory. `num_samples` cuts after
            the shuffle. It is for indexable sources, and for local text, CSV, JSON-lines, TFRecord and tar files that
            are not compressed, which it makes indexable.
        BLOCKS: Blocks from all over the data, shuffled together 64 MiB at a time. `num_samples` cuts after the shuffle.
            Indexable sources and generators refuse it.
        INFILE: The files in order, and the rows of each in a new order. Only `MindDataset` takes it.
    """

    FALSE = "false"
    FILES = "files"
    GLOBAL = "global"
    INFILE = "infile"
    BLOCKS = "blocks"
    ROWS = "rows"


def shuffle_mode(shuffle: Any) -> Shuffle:
    if shuffle is Shuffle.INFILE:
        raise ValueError("Shuffle.INFILE is not supported. Pass Shuffle.GLOBAL, or Shuffle.FILES and call shuffle().")
    if isinstance(shuffle, Shuffle):
        return shuffle
    if shuffle is not None and not isinstance(shuffle, bool):
        raise TypeError(f"shuffle must be True, False, None or a Shuffle, got {shuffle!r}.")
    return Shuffle.FALSE if shuffle is False else Shuffle.GLOBAL


def index_folder(index: Any) -> str | None:
    return None if index is None else checks.folder("index", index, may_be_new=True)


def not_plain(path: str, format: Format) -> str:
    """Why a file cannot take `Shuffle.ROWS`."""
    if not format.by_reference:
        reason = "is of a format whose records cannot be"
    elif isinstance(path, Url):
        reason = "is remote. Download it"
    else:
        reason = "is compressed. Unpack it" if format.encoding == "utf-8" else "is not in UTF-8. Convert it"
    return f"Shuffle.ROWS reads records one by one, and file {path!r} {reason}. Or {WITHOUT_ROWS}"


def with_buffer(node: Node, mode: Shuffle, *, takes_rows: bool = False) -> Node:
    if mode is not Shuffle.GLOBAL:
        return node
    way_out = "Pass shuffle=Shuffle.ROWS for a full shuffle in little memory." if takes_rows else _FOR_STREAMS
    return Node(buffered.BufferShuffle(row_order.GLOBAL_BUFFER, way_out), (node,))


def data_of(files: list[str]) -> str:
    """For a recipe."""
    sizes = [(os.path.basename(path), filesystem.stamp(path)[0]) for path in files]
    return f"{len(sizes)} file(s) of {sum(size for _, size in sizes)} bytes ({digest(sizes)})"


def origins(file: int | np.ndarray, locations: np.ndarray) -> np.ndarray:
    return locations + (file << _LOCATION_BITS)


def files_of(origin: np.ndarray) -> np.ndarray:
    return origin >> _LOCATION_BITS


def locate_row(files: list[str], unit: str, origin: int) -> str:
    return f"file {files[origin >> _LOCATION_BITS]!r}, {unit} {origin & ((1 << _LOCATION_BITS) - 1)}"


class Listing(Source):
    """Says which rows of its files each pass reads. With `by_file`, shards are whole files where there are enough."""

    where, code = Where.ANYWHERE, Code.BUILT_IN
    draws = Draw.SOURCE_ORDER
    _kind: str  # of its recipe

    def __init__(
        self, name: str, files: list[str], unit: str, mode: Shuffle, shard: tuple[int, int] | None, by_file: bool
    ) -> None:
        self._name = name
        self._files = files
        self._mode = mode
        self.locate = partial(locate_row, files, unit)
        self._divide(Shard(*shard, "pad") if shard else WHOLE, by_file)
        self.shard = shard

    def of_shard(self, shard: Shard) -> Self:
        """The source that reads one shard's rows."""
        source = self.replace(rank_shard=shard)
        source._divide(shard, by_file=False)  # noqa: SLF001
        return source

    def recipe(self) -> Recipe:
        order = {Shuffle.FALSE: None, Shuffle.BLOCKS: "blocks"}.get(self._mode, "files")
        settings = {"files": len(self._files), "shuffle": order, "tail": self.rank_shard and self.rank_shard.tail}
        if self.sharded and not self.rank_shard:  # or else resharding.py decides who may load a state
            settings |= {"num_shards": self._share.shards, "shard_id": self._share.number, "by_file": not self._by_row}
        return Recipe(self._kind, settings, (), data_of(self._files), self._files)

    def _divide(self, shard: Shard, by_file: bool) -> None:
        count, self._share, self.shard = len(self._files), shard, (shard.shards, shard.number)
        self._by_row = self.sharded and not (by_file and count >= shard.shards)
        self.uneven = self.sharded and not self._by_row and self._mode is not Shuffle.FALSE
        words = [f"{count} file{'s' * (count > 1)}"]
        if self._mode is not Shuffle.FALSE:
            words.append("shuffled in blocks" if self._mode is Shuffle.BLOCKS else "shuffled")
        if self.sharded:
            words.append(f"shard {shard.number} of {shard.shards} by {'row' if self._by_row else 'file'}")
            words += [shard.tail] * (shard.tail != "pad")
        self.label = f"{self._name}({', '.join(words)})"

    def _agreed(self, path: tuple[int, ...], key: int) -> int:
        """The key that decides which shard gets a row. Shards agree on it whatever their seeds."""
        return key_for((0,), path) if self.sharded else key

    def _order(self, path: tuple[int, ...], key: int) -> np.ndarray:
        """The files of this pass: all, unless shards are whole files."""
        count = len(self._files)
        order = np.arange(count) if self._mode is Shuffle.FALSE else permutation(self._agreed(path, key), count)
        return order if self._by_row else order[self._share.number :: self._share.shards]

    def _bundles(self, units: interleave.Units, path: tuple[int, ...], key: int) -> list[tuple[np.ndarray, int]]:
        """For `Shuffle.BLOCKS`: each bundle of this pass, with the key that shuffles it."""
        found = interleave.bundles(units, self._share if self._by_row else WHOLE, self._agreed(path, key), key ^ 1)
        return [(bundle, key_for((key, self._share.number), (number,)) >> 1) for number, bundle in enumerate(found)]


def own_shard(node: Node, shard: Shard) -> Node | None:
    """A file source's graph with the split made by its `Listing`, unless it has chosen among the rows already."""
    if node.op.sharded or node.op.limit is not None or node.op.caches:
        return None
    if isinstance(node.op, Listing):
        return Node(node.op.of_shard(shard))
    below = own_shard(node.inputs[0], shard) if node.inputs else None
    return below and node.over(below)
