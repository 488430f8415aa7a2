"""ImageFolderDataset: a folder for each class."""

import os
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from streamlib._api.dataset_cache import DatasetCache, with_cache
from streamlib._api.readable import node_of
from streamlib._base import checks
from streamlib._base.errors import PipelineError, PipelineWarning
from streamlib._base.randomness import Draw
from streamlib._data.block import Block
from streamlib._data.collect import RowForm
from streamlib._data.columns import Bytes
from streamlib._graph.context import StepContext
from streamlib._graph.contract import Code, Op, Where
from streamlib._graph.recipe import Recipe, digest
from streamlib._io.watch import FirstReads
from streamlib._ops.read import Read
from streamlib._sources.files.listing import Shuffle

from .indexed import IndexedDataset

IMAGE_EXTENSIONS = (
    ".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif",
    ".tiff", ".webp",
)  # fmt: skip
# Images that are read only if `extensions` names them.
_OTHER_IMAGES = (
    ".apng", ".arw", ".cr2", ".cr3", ".dcm", ".dds", ".dib", ".dng", ".exr", ".hdr", ".heic", ".heif", ".hif", ".ico",
    ".j2k", ".jpf", ".jpx", ".jxl", ".mpo", ".nef", ".orf", ".pcx", ".pfm", ".psd", ".qoi", ".raf", ".rw2", ".svg",
    ".tga",
)  # fmt: skip


class ImageFolderDataset(IndexedDataset):
    """Images in a folder for each class, as `image` and `label`, int32. The folders are listed at the call.

    Hidden files, and those without an image's extension, are skipped. There is a warning if that leaves out images of
    another type, such as HEIC, or in deeper folders.

    Args:
        dataset_dir: The local folder that holds the classes' folders.
        num_samples: At most this many rows a pass, in each shard. None and 0 mean all.
        num_parallel_workers: The number of worker processes. None chooses it from the CPUs.
        shuffle: Whether each pass has a new order. By default it has, unless there is a sampler. `Shuffle.ROWS`
            gives one that takes no memory.
        sampler: Chooses the rows, in place of `num_samples`, `shuffle`, `num_shards` and `shard_id`.
        extensions: The extensions to read, such as `[".jpg"]`, in any letter case.
        class_indexing: The label of each folder's name. By default the folders are numbered in name order.
        decode: Give RGB pixels of shape (H, W, 3), in place of the file's bytes as 1-D uint8.
        num_shards: Split the rows into this many parts, and read one of them.
        shard_id: Which part to read, from 0.
        cache: A `DatasetCache`, to make these rows only once.
        decrypt: A function that gets a file's path and returns its bytes.
        recursive: Also read the folders inside each class's folder, at any depth, in name order.
    """

    def __init__(
        self,
        dataset_dir: str | os.PathLike[str],
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle | None = None,
        sampler: Any = None,
        extensions: Sequence[str] | None = None,
        class_indexing: Mapping[str, int] | None = None,
        decode: bool = False,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
        decrypt: Callable[[str], bytes] | None = None,
        *,
        recursive: bool = False,
    ) -> None:
        if decrypt is not None:
            checks.function("decrypt", decrypt)
        root, workers = checks.folder("dataset_dir", dataset_dir), checks.workers(num_parallel_workers)
        classes = _classes(root, class_indexing)
        recursive = checks.flag("recursive", recursive)
        files = _images(root, list(classes), _endings(extensions), recursive)
        if not any(files.values()):
            raise PipelineError(
                f"There are no images in the folders of {root!r}: can't read the data file. Each class needs a folder, "
                f"with files that end in one of {list(_endings(extensions) or IMAGE_EXTENSIONS)}."
            )
        read = ImageFiles(root, classes, files, decrypt, workers, recursive)
        super().__init__(read, sampler, num_samples, shuffle, num_shards, shard_id)
        if checks.flag("decode", decode):
            from streamlib.vision import Decode

            self._become(node_of(self.map(Decode(), "image", num_parallel_workers=workers)))
        self._become(with_cache(self._node, cache))


def _endings(extensions: Any) -> tuple[str, ...]:
    if not isinstance(extensions, list | tuple | None) or not all(isinstance(each, str) for each in extensions or ()):
        raise TypeError(f"extensions must be a list such as ['.jpg', '.png'], got {extensions!r}.")
    return tuple("." + each.lower().lstrip(".") for each in extensions or ())


def _visible(folder: str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        found = [entry for entry in entries if not entry.name.startswith(".") and entry.name != "__MACOSX"]
    return sorted(found, key=lambda entry: entry.name)


def _classes(root: str, class_indexing: Any) -> dict[str, int]:
    folders = [entry.name for entry in _visible(root) if entry.is_dir()]
    if not isinstance(class_indexing, Mapping | None):
        raise TypeError(f"class_indexing must be a dict from folder names to labels, got {class_indexing!r}.")
    if not class_indexing:
        return {name: label for label, name in enumerate(folders)}
    if missing := sorted(set(class_indexing) - set(folders), key=str):
        raise ValueError(f"class_indexing names {missing[0]!r}, which is not a folder in {root!r}.")
    label = partial(checks.integer, "A label in class_indexing", least=-(2**31), most=2**31 - 1)
    return {name: label(class_indexing[name]) for name in folders if name in class_indexing}


def _images(root: str, classes: list[str], endings: tuple[str, ...], recursive: bool) -> dict[str, list[str]]:
    """Each class's images, as paths from its folder."""
    images: dict[str, list[str]] = {name: [] for name in classes}
    deeper = other = None  # the first image that is left out for each reason
    for name, found in images.items():
        for entry in _visible(os.path.join(root, name)):
            if not (inner := entry.is_dir()) or recursive:
                for path in _below(entry) if inner else [entry.name]:
                    if path.lower().endswith(endings or IMAGE_EXTENSIONS):
                        found.append(path)
                    elif not (endings or other) and path.lower().endswith(_OTHER_IMAGES):
                        other = os.path.join(root, name, path)
            elif not endings:
                raise PipelineError(
                    f"{entry.path!r} is a folder inside a class's folder. dataset_dir must be the folder that holds "
                    "the classes. To read inner folders, pass recursive=True. To pass over them, name the extensions."
                )
            elif not deeper:
                with suppress(OSError):  # a folder that is not to be read may be closed to us
                    inside = (os.path.join(root, name, path) for path in _below(entry))
                    deeper = next((path for path in inside if path.lower().endswith(endings)), None)
    if deeper:
        message = f"Images in deeper folders are skipped, such as {deeper!r}. To read them, pass recursive=True."
        warnings.warn(message, PipelineWarning, stacklevel=3)
    if other:
        message = (
            f"Images of some types are skipped, such as {other!r}. Convert them to JPEG or PNG. Or name all the "
            f"types, as in extensions=['.jpg', {os.path.splitext(other)[1].lower()!r}], and decode them in a map."
        )
        warnings.warn(message, PipelineWarning, stacklevel=3)
    return images


def _below(folder: os.DirEntry[str], above: tuple[str, ...] = ()) -> Iterator[str]:
    """The files at any depth, as paths that begin with the folder's name. A link back up is not followed."""
    above = (*above, os.path.realpath(os.path.dirname(folder.path)))
    if any(Path(each).is_relative_to(os.path.realpath(folder)) for each in above):
        return
    for entry in _visible(folder.path):
        for path in _below(entry, above) if entry.is_dir() else [entry.name]:
            yield f"{folder.name}/{path}"


class ImageFiles(Read):
    label = "ImageFolderDataset"
    names = ("image", "label")
    where = Where.ANYWHERE
    _first_reads: FirstReads  # in one run

    def __init__(
        self,
        root: str,
        classes: dict[str, int],
        files: dict[str, list[str]],
        decrypt: Callable[[str], bytes] | None,
        workers: int | None,
        recursive: bool,
    ) -> None:
        # One buffer, as workers would copy the pages of a million strings just by counting references.
        paths = Bytes.of([os.fsencode(f"{folder}/{name}") for folder, names in files.items() for name in names])
        self._path = partial(_path, root, paths)
        self._labels = np.repeat(np.array(list(classes.values()), np.int32), list(map(len, files.values())))
        self._data = f"{len(paths)} files ({digest(paths.values.tobytes() + self._labels.tobytes())})"
        self._root, self._decrypt, self._recursive = root, decrypt, recursive
        self.locate = partial(_locate_file, self._path)
        self.classes = classes
        self.workers = workers
        self.code, self.draws = (Code.BUILT_IN, None) if decrypt is None else (Code.USER, Draw.SOURCE_CODE)

    def __len__(self) -> int:
        return len(self._labels)

    def labels(self) -> np.ndarray:
        return self._labels

    def recipe(self) -> Recipe:
        return Recipe("image_folder", {"recursive": self._recursive}, [self._root, self._decrypt], self._data)

    def prepared(self, paired: bool) -> Op:
        return self.replace(_first_reads=FirstReads(len(self), time.time()))

    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        for first, (images,) in context.each_row(self._read, zip(block.origin.tolist()), RowForm(1, (), ""), block):
            yield block.holding([images, self._labels[block.origin[first : first + len(images)]]], first)

    def _read(self, index: int) -> np.ndarray:
        if self._decrypt:
            return np.frombuffer(self._decrypt(self._path(index)), np.uint8)
        with open(path := self._path(index), "rb", buffering=0) as file:
            self._first_reads.check(index, path, content := file.read())
        return np.frombuffer(content, np.uint8)


def _path(root: str, paths: Bytes, index: int) -> str:
    return os.path.join(root, os.fsdecode(paths.values[paths.offsets[index] : paths.offsets[index + 1]].tobytes()))


def _locate_file(path: Callable[[int], str], index: int) -> str:
    return f"file {path(index)!r}"
