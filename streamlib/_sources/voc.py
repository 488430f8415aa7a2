"""VOCDataset: the folders of PASCAL VOC, with an XML file or a mask for each image."""

import os
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from streamlib._api.dataset_cache import DatasetCache
from streamlib._base import checks
from streamlib._base.errors import PipelineError, PipelineWarning
from streamlib._graph.recipe import Recipe
from streamlib._io.text_stream import fault

from .annotated import AnnotatedDataset, AnnotatedImages, PerImage, kept
from .files.listing import Shuffle
from .image_folder import IMAGE_EXTENSIONS

_LISTS = {"Detection": "Main", "Segmentation": "Segmentation"}  # each task's folder in ImageSets
_EXTENSIONS = (".jpg", *IMAGE_EXTENSIONS, *map(str.upper, IMAGE_EXTENSIONS))
_FLAGS = {"": 0, "unspecified": 0, "false": 0, "true": 1}  # as labelling tools write them


class VOCDataset(AnnotatedDataset):
    """Images in the layout of PASCAL VOC, a row for each name in a list. The XML files are read at the call.

    | `task` | List | Reads | Columns after `image` |
    |---|---|---|---|
    | `"Detection"` | `ImageSets/Main` | `Annotations/NAME.xml` | `bbox`, `label`, `difficult`, `truncate` |
    | `"Segmentation"` | `ImageSets/Segmentation` | `SegmentationClass/NAME.png` | `target`, an image |

    The image is `JPEGImages/NAME.jpg` or, unlike in MindSpore, a file of that name with another image's extension.
    For N objects, `bbox` is float32 of shape (N, 4): xmin, ymin, xmax - xmin and ymax - ymin. The others are uint32 of
    shape (N, 1). An object's parts are not read.

    MindSpore refuses a box that starts at 0 or has no area, and a file without objects. Here they are read. An object
    without a name and a value that is not a number are errors, whereas MindSpore drops the one and takes 0 for the
    other.

    Args:
        dataset_dir: The local folder that holds `JPEGImages` and `ImageSets`.
        task: Which annotations to read.
        usage: The list's name without ".txt", such as "train" or "val". It is UTF-8, with a name on each line.
        class_indexing: For `"Detection"`, the label of each name. Objects of other names are left out. By default the
            names that occur in this list's images are numbered in sorted order, so two lists can disagree.
        num_samples: At most this many rows a pass, in each shard. None and 0 mean all.
        num_parallel_workers: The number of worker processes. None chooses it from the CPUs.
        shuffle: Whether each pass has a new order. By default it has, unless there is a sampler. `Shuffle.ROWS`
            gives one that takes no memory.
        decode: Give RGB pixels of shape (H, W, 3), in place of the files' bytes as 1-D uint8. As in MindSpore,
            `target` then holds its palette's colours, and not the classes' numbers.
        sampler: Chooses the rows, in place of `num_samples`, `shuffle`, `num_shards` and `shard_id`.
        num_shards: Split the rows into this many parts, and read one of them.
        shard_id: Which part to read, from 0.
        cache: A `DatasetCache`, to make these rows only once.
        extra_metadata: Add the column `_meta-filename`, the name in the list. MindSpore hides that column until it is
            renamed.
        decrypt: A function that gets an image's path and returns its bytes.
        keep_empty: For `"Detection"`, whether an image without objects is a row, with N = 0. None leaves it out with a
            warning.
    """

    def __init__(
        self,
        dataset_dir: str | os.PathLike[str],
        task: str = "Segmentation",
        usage: str = "train",
        class_indexing: Mapping[str, int] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle | None = None,
        decode: bool = False,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
        extra_metadata: bool = False,
        decrypt: Callable[[str], bytes] | None = None,
        *,
        keep_empty: bool | None = None,
    ) -> None:
        root = checks.folder("dataset_dir", dataset_dir)
        listing = _list_path(root, checks.choice("task", task, _LISTS), usage)
        listed = _listed(listing)
        names = [name for _, name in listed]
        if task == "Detection":
            objects = [_objects(_xml_path(root, listing, line, name)) for line, name in listed]
            classes = _classes({each.name for image in objects for each in image}, class_indexing)
            objects = [[each for each in image if each.name in classes] for image in objects]
            rows = kept(objects, names, keep_empty, listing)
            names, targets = [names[row] for row in rows], {}
            columns = _columns([objects[row] for row in rows], classes)
        else:
            checks.absent("class_indexing", class_indexing, "masks have no names of classes")
            checks.absent("keep_empty", keep_empty, "every image has a mask")
            classes, columns, targets = {}, {}, {"target": [f"SegmentationClass/{name}.png" for name in names]}
        files = {"image": [_image_path(root, name) for name in names], **targets}
        shown = names if checks.flag("extra_metadata", extra_metadata) else None
        recipe = Recipe("voc", {"task": task, "classes": sorted(classes.items())})
        read = AnnotatedImages("VOCDataset", recipe, root, files, columns, shown, decrypt, num_parallel_workers)
        read.classes = classes
        super().__init__(read, sampler, num_samples, shuffle, num_shards, shard_id)
        self._finish(read, decode, cache)


class _Object(NamedTuple):
    name: str
    bbox: tuple[float, ...]
    difficult: int
    truncated: int


def _list_path(root: str, task: str, usage: Any) -> str:
    if not isinstance(usage, str):
        raise TypeError(f"usage must be the name of a list, such as 'train', got {usage!r}.")
    if not (path := Path(root, "ImageSets", _LISTS[task], f"{usage}.txt")).is_file():
        others = sorted(str(each.relative_to(root)) for each in Path(root).glob("ImageSets/*/*.txt"))
        raise ValueError(
            f"{str(path)!r} does not exist, which is the list for task={task!r} and usage={usage!r}. "
            + (f"There are {others[:8]}." if others else "dataset_dir must be the folder that holds ImageSets.")
        )
    return str(path)


def _listed(path: str) -> list[tuple[int, str]]:
    """Each name, after the number of its line."""
    found = []
    for number, line in enumerate(Path(path).read_text("utf-8-sig", "replace").split("\n"), 1):
        if "\ufffd" in line or "\0" in line:
            raise fault(path, number, f"{line!r:.60} is not UTF-8 text. Save the list as UTF-8.")
        if name := line.strip():
            found.append((number, name))
    if not found:
        raise PipelineError(f"There is no name of an image in {path!r}.")
    return found


def _image_path(root: str, name: str) -> str:
    """If there is none, reading its row will say so."""
    paths = (f"JPEGImages/{name}{extension}" for extension in _EXTENSIONS)
    return next((path for path in paths if os.path.exists(f"{root}/{path}")), f"JPEGImages/{name}.jpg")


def _xml_path(root: str, listing: str, line: int, name: str) -> str:
    if not os.path.isfile(path := f"{root}/Annotations/{name}.xml"):
        rule = "A line holds only an image's name, without an extension or the 1 or -1 of one class's list."
        raise fault(listing, line, f"{path!r} does not exist. {rule}")
    return path


def _objects(path: str) -> list[_Object]:
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise PipelineError(f"Failed to parse file '{path}': {error}. It must be XML. Save it as UTF-8.") from None
    elements, found = root.findall("{*}object"), []
    if root.tag.rpartition("}")[2].lower() != "annotation" or len(root.findall(".//{*}object")) > len(elements):
        raise PipelineError(f"Failed to parse file '{path}': each <object> must lie directly in one <annotation>.")
    for number, element in enumerate(elements, 1):
        try:
            found.append(_object(element))
        except ValueError as error:
            raise PipelineError(f"Failed to parse file '{path}', object {number}: {error}.") from None
    return found


def _object(element: ElementTree.Element) -> _Object:
    if not (name := _text(element, "name")):
        raise ValueError("<name> is missing or empty")
    if len(boxes := element.findall("{*}bndbox")) != 1:
        raise ValueError(f"expected one <bndbox>, found {len(boxes)}")
    left, top, right, bottom = (_number(boxes[0], tag) for tag in ("xmin", "ymin", "xmax", "ymax"))
    if right < left or bottom < top:
        raise ValueError(f"the box ends before it starts: x is from {left} to {right}, and y from {top} to {bottom}")
    return _Object(
        name, (left, top, right - left, bottom - top), _flag(element, "difficult"), _flag(element, "truncated")
    )


def _text(parent: ElementTree.Element, tag: str) -> str:
    if len(found := parent.findall("{*}" + tag)) > 1:
        raise ValueError(f"expected one <{tag}>, found {len(found)}")
    return "".join(found[0].itertext()).strip() if found else ""


def _number(parent: ElementTree.Element, tag: str) -> float:
    text = _text(parent, tag)
    with suppress(ValueError):
        if abs(number := float(text)) <= 2**24:  # up to which float32 holds every whole number
            return number
    raise ValueError(f"<{tag}> must hold a number such as 12 or 12.5, found {text!r:.40}")


def _flag(parent: ElementTree.Element, tag: str) -> int:
    if (text := _text(parent, tag).lower()) in _FLAGS:
        return _FLAGS[text]
    if (number := _number(parent, tag)) < 0 or not number.is_integer():
        raise ValueError(f"<{tag}> must hold a whole number such as 0 or 1, found {text!r:.40}")
    return int(number)


def _classes(names: set[str], class_indexing: Any) -> dict[str, int]:
    if not isinstance(class_indexing, Mapping | None):
        raise TypeError(f"class_indexing must be a dict from objects' names to labels, got {class_indexing!r}.")
    if not class_indexing:
        return {name: label for label, name in enumerate(sorted(names))}
    others, wanted = sorted(names - class_indexing.keys()), {str(name).casefold() for name in class_indexing}
    if others and (class_indexing.keys() - names or any(name.casefold() in wanted for name in others)):
        warnings.warn(
            f"Objects named {others!r:.300} are left out, as class_indexing has {list(class_indexing)!r:.300}. "
            "Is a name misspelled? Several names may have one label.",
            PipelineWarning,
            stacklevel=3,
        )
    return {
        name: checks.integer("A label in class_indexing", label, 0, 2**32 - 1) for name, label in class_indexing.items()
    }


def _columns(images: list[list[_Object]], classes: dict[str, int]) -> dict[str, PerImage]:
    def counts(value: Callable[[_Object], int]) -> PerImage:
        return PerImage([[(value(each),) for each in image] for image in images], np.uint32, 1)

    return {
        "bbox": PerImage([[each.bbox for each in image] for image in images], np.float32, 4),
        "label": counts(lambda each: classes[each.name]),
        "difficult": counts(lambda each: each.difficult),
        "truncate": counts(lambda each: each.truncated),
    }
