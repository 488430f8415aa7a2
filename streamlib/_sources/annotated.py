"""What the sources of annotated images share. Annotations are read at the call, and images in the workers."""

import hashlib
import os
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from streamlib._api.dataset_cache import DatasetCache, with_cache
from streamlib._api.readable import node_of
from streamlib._base import checks
from streamlib._base.errors import PipelineError, PipelineWarning
from streamlib._base.randomness import Draw
from streamlib._data.block import Block
from streamlib._data.collect import RowForm
from streamlib._data.columns import Bytes, offsets_of
from streamlib._graph.context import StepContext
from streamlib._graph.contract import Code, Op, Where
from streamlib._graph.recipe import Recipe, digest
from streamlib._io.watch import FirstReads
from streamlib._ops.read import Read

from .indexed import IndexedDataset

NAME_COLUMN = "_meta-filename"


class PerImage:
    """A column that has a table for each image. Lines that are shorter than their table's longest are padded with -1.

    It is a few arrays, as workers would copy the pages of a million lists just by counting references.
    """

    def __init__(self, tables: Sequence[Sequence[Sequence[Any]]], dtype: Any, width: int = 0) -> None:
        """`width` is that of a table without lines."""
        self._tables = offsets_of([len(table) for table in tables])
        self._lines = offsets_of([len(line) for table in tables for line in table])
        self._values = np.fromiter(chain.from_iterable(chain.from_iterable(tables)), dtype, self._lines[-1])
        self._width = width

    def __getitem__(self, image: int) -> np.ndarray:
        ends = self._lines[self._tables[image] : self._tables[image + 1] + 1]
        values, widths = self._values[ends[0] : ends[-1]], np.diff(ends)
        shape = len(widths), widths.max() if len(widths) else self._width
        if len(values) == shape[0] * shape[1]:
            return values.reshape(shape)
        table = np.full(shape, -1, values.dtype)
        table[np.arange(shape[1]) < widths[:, None]] = values
        return table

    def digest(self) -> str:
        return "".join(hashlib.sha256(part.data).hexdigest() for part in (self._tables, self._lines, self._values))


class TextPerImage(PerImage):
    """Each table is strings, of shape (N, 1)."""

    def __init__(self, tables: Sequence[Sequence[str]]) -> None:
        super().__init__([[text.encode() for text in table] for table in tables], np.uint8)

    def __getitem__(self, image: int) -> np.ndarray:
        texts = Bytes(self._values, self._lines)[self._tables[image] : self._tables[image + 1]].pieces()
        return np.array([text.decode() for text in texts], str).reshape(-1, 1)


class AnnotatedImages(Read):
    where = Where.ANYWHERE
    _first_reads: FirstReads  # in one run

    def __init__(
        self,
        label: str,
        recipe: Recipe,
        root: str,
        files: Mapping[str, Sequence[str]],
        annotations: Mapping[str, PerImage],
        image_names: Sequence[str] | None,
        decrypt: Callable[[str], bytes] | None,
        workers: int | None,
    ) -> None:
        """`files` has each row's path from `root`, for each column of images. `image_names` make one more column."""
        if decrypt is not None:
            checks.function("decrypt", decrypt)
        self.label, self.workers = label, checks.workers(workers)
        self.image_columns = tuple(files)
        self.names = (*files, *annotations, *[NAME_COLUMN] * (image_names is not None))
        self._root, self._decrypt, self._annotations = root, decrypt, list(annotations.values())
        self._paths = [Bytes.of(list(map(os.fsencode, paths))) for paths in files.values()]
        self._image_names = None if image_names is None else TextPerImage([[name] for name in image_names])
        self._recipe = recipe._replace(
            settings={**recipe.settings, "extra_metadata": image_names is not None},
            contents=[root, decrypt, *(column.digest() for column in self._annotations)],
            data=f"{len(self)} images ({digest(b''.join(paths.values.tobytes() for paths in self._paths))})",
        )
        self.locate = partial(_locate, root, self._paths)
        self.code, self.draws = (Code.BUILT_IN, None) if decrypt is None else (Code.USER, Draw.SOURCE_CODE)

    def __len__(self) -> int:
        return len(self._paths[0])

    def recipe(self) -> Recipe:
        return self._recipe

    def prepared(self, paired: bool) -> Op:
        return self.replace(_first_reads=FirstReads(len(self) * len(self._paths), time.time()))

    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        form = RowForm(len(self.names), (list,), "")
        for first, columns in context.each_row(self._row, zip(block.origin.tolist()), form, block):
            yield block.holding(columns, first)

    def _row(self, index: int) -> list[Any]:
        images = [self._content(column, index) for column in range(len(self._paths))]
        name = [] if self._image_names is None else [self._image_names[index].item()]
        return [*images, *(column[index] for column in self._annotations), *name]

    def _content(self, column: int, index: int) -> np.ndarray:
        path = _path(self._root, self._paths[column], index)
        if self._decrypt:
            return np.frombuffer(self._decrypt(path), np.uint8)
        with open(path, "rb", buffering=0) as file:
            self._first_reads.check(column * len(self) + index, path, content := file.read())
        return np.frombuffer(content, np.uint8)


class AnnotatedDataset(IndexedDataset):
    def _finish(self, read: AnnotatedImages, decode: bool | None, cache: DatasetCache | None) -> None:
        if decode is not None and checks.flag("decode", decode):
            from streamlib.vision import Decode

            for column in read.image_columns:
                self._become(node_of(self.map(Decode(), column, num_parallel_workers=read.workers)))
        self._become(with_cache(self._node, cache))


def kept(tables: Sequence[Sequence[Any]], names: Sequence[str], keep_empty: bool | None, place: str) -> list[int]:
    """The images that become rows, given each one's annotations."""
    keeps = keep_empty is not None and checks.flag("keep_empty", keep_empty)
    found = [index for index, table in enumerate(tables) if table or keeps]
    if not found:
        way_out = " Check the task, or pass keep_empty=True to read its images all the same." if names else ""
        raise PipelineError(f"There is no image with an annotation in {place!r}.{way_out}")
    if keep_empty is None and len(found) < len(tables):
        example = next(name for name, table in zip(names, tables, strict=True) if not table)
        warnings.warn(
            f"{len(tables) - len(found):,} of the {len(tables):,} images in {place!r} have no annotation, such as "
            f"{example!r}, and are left out. Pass keep_empty=True to read them, or False to hide this warning.",
            PipelineWarning,
            stacklevel=3,
        )
    return found


def _path(root: str, paths: Bytes, index: int) -> str:
    return f"{root.rstrip('/')}/{os.fsdecode(paths[index : index + 1].pieces()[0])}"


def _locate(root: str, columns: list[Bytes], index: int) -> str:
    return "file " + " or ".join(repr(_path(root, paths, index)) for paths in columns)
