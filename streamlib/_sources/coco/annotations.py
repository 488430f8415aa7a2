"""The annotation file. What a task needs of it is declared as types, which msgspec checks. It skips the rest."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, TypeVar

import numpy as np
from msgspec import DecodeError, Meta, Struct, ValidationError
from msgspec.json import decode

from streamlib._base.errors import PipelineError
from streamlib._io.text_stream import fault
from streamlib._sources.annotated import PerImage, TextPerImage

_EXACT = 2**24  # float32 holds every whole number up to here

# Whole numbers are declared as floats, since a table with gaps writes them as 2.0.
Id = int | float | str
Count = Annotated[float, Meta(ge=0, lt=2**32, multiple_of=1)]
Flag = Annotated[float, Meta(ge=0, le=1, multiple_of=1)] | bool
Position = Annotated[float, Meta(ge=-_EXACT, le=_EXACT)]
Side = Annotated[float, Meta(ge=0, le=_EXACT)]
BBox = tuple[Position, Position, Side, Side]


class Entry(Struct, gc=False):
    """A JSON object. None is in a cycle, so the garbage collector need not visit a million of them."""


class ImageEntry(Entry):
    id: Id
    file_name: str


class Category(Entry):
    id: Count
    name: str
    isthing: Flag | None = None


class Annotation(Entry):
    """A subclass for each task."""

    image_id: Id
    has_categories: ClassVar[bool] = False

    def lines(self) -> Sequence[Any]:
        """What it adds to its image's first column of annotations."""
        return [self]

    @staticmethod
    def columns(images: list[list[Any]]) -> dict[str, PerImage]:
        """From each image's annotations."""
        raise NotImplementedError


class Detection(Annotation):
    bbox: BBox
    category_id: Count
    iscrowd: Flag = 0
    has_categories: ClassVar[bool] = True

    @staticmethod
    def columns(images: list[list[Any]]) -> dict[str, PerImage]:
        return {"bbox": _coordinates(images, "bbox", 4), **_counts(images, "category_id", "iscrowd")}


class Segment(Entry):
    bbox: BBox
    category_id: Count
    area: Count
    iscrowd: Flag = 0


class Panoptic(Annotation):
    segments_info: list[Segment]
    has_categories: ClassVar[bool] = True

    def lines(self) -> Sequence[Any]:
        return self.segments_info

    @staticmethod
    def columns(images: list[list[Any]]) -> dict[str, PerImage]:
        segments = list(map(lines_of, images))
        return Detection.columns(segments) | _counts(segments, "area")


class RunLengths(Entry):
    counts: list[int] | str

    def __post_init__(self) -> None:
        self.counts = counts = _uncompressed(self.counts) if isinstance(self.counts, str) else self.counts
        if bad := [count for count in counts if not 0 <= count <= _EXACT]:
            raise ValueError(f"A run length must be from 0 to {_EXACT:,} for float32 to hold it, got {bad[0]}")


class Stuff(Annotation):
    segmentation: list[list[Position]] | RunLengths
    iscrowd: Flag = 0

    def lines(self) -> Sequence[Any]:
        return self.segmentation if isinstance(self.segmentation, list) else [self.segmentation.counts]

    @staticmethod
    def columns(images: list[list[Any]]) -> dict[str, PerImage]:
        return {"segmentation": PerImage(list(map(lines_of, images)), np.float32), **_counts(images, "iscrowd")}


class Keypoint(Annotation):
    keypoints: list[Position]
    num_keypoints: Count

    @staticmethod
    def columns(images: list[list[Any]]) -> dict[str, PerImage]:
        width = max((len(each.keypoints) for image in images for each in image), default=0)
        return {"keypoints": _coordinates(images, "keypoints", width), **_counts(images, "num_keypoints")}


class Captioning(Annotation):
    caption: str

    @staticmethod
    def columns(images: list[list[Any]]) -> dict[str, PerImage]:
        return {"captions": TextPerImage([[each.caption for each in image] for image in images])}


TASKS: dict[str, type[Annotation]] = {
    "Detection": Detection,
    "Stuff": Stuff,
    "Panoptic": Panoptic,
    "Keypoint": Keypoint,
    "Captioning": Captioning,
}
Task = TypeVar("Task", bound=Annotation)


class AnnotationFile(Struct, Generic[Task]):
    images: list[ImageEntry]
    annotations: list[Task]
    categories: list[Category] = []


def read_annotations(path: str, task: str) -> tuple[list[str], list[list[Annotation]], list[Category]]:
    """Each image's file and its annotations, and the categories."""
    found = _parsed(path, task)
    by_image: dict[Id, list[Annotation]] = {}
    for index, image in enumerate(found.images):
        if image.id in by_image:
            raise _invalid(path, f"$.images[{index}]", f"an earlier image has the id {image.id!r} too")
        by_image[image.id] = []
    categories = found.categories if TASKS[task].has_categories else []
    known = {category.id for category in categories}
    for index, annotation in enumerate(found.annotations):
        if annotation.image_id not in by_image:
            raise _invalid(path, f"$.annotations[{index}]", f"no image has the id {annotation.image_id!r}")
        for each in annotation.lines() if annotation.has_categories else ():
            if each.category_id not in known:
                raise _invalid(path, f"$.annotations[{index}]", f"no category has the id {each.category_id:.0f}")
        by_image[annotation.image_id].append(annotation)
    for index, category in enumerate(categories if task == "Panoptic" else ()):
        if category.isthing is None:
            raise _invalid(path, f"$.categories[{index}]", "`isthing` is missing, which task='Panoptic' needs")
    return [image.file_name.replace("\\", "/") for image in found.images], list(by_image.values()), categories


def lines_of(annotations: Iterable[Annotation]) -> list[Any]:
    return [line for each in annotations for line in each.lines()]


def _parsed(path: str, task: str) -> AnnotationFile[Annotation]:
    data = Path(path).read_bytes()
    try:
        data = data.decode(json.detect_encoding(data)).encode()
        return decode(data, type=AnnotationFile[TASKS[task]], strict=False)  # type: ignore[valid-type,misc]
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise fault(path, line, f"{error}. Save it as UTF-8, without compression.") from None
    except ValidationError as error:
        reason, _, place = str(error).partition(" - at ")
        raise _invalid(path, place.strip("`") or "$", f"{reason}, for COCO's task {task!r}") from None
    except DecodeError as error:
        offset = int(match[1]) if (match := re.search(r"\(byte (\d+)\)", str(error))) else len(data)
        near = data[max(offset - 30, 0) : offset + 30].decode(errors="replace")
        raise fault(path, data.count(b"\n", 0, offset) + 1, f"{error}, near {near!r}.") from None


def _invalid(path: str, place: str, reason: str) -> PipelineError:
    return PipelineError(f"Failed to parse file '{path}', at {place}: {reason}.")


def _coordinates(images: list[list[Any]], name: str, width: int) -> PerImage:
    return PerImage([[getattr(each, name) for each in image] for image in images], np.float32, width)


def _counts(images: list[list[Any]], *names: str) -> dict[str, PerImage]:
    return {
        name: PerImage([[(getattr(each, name),) for each in image] for image in images], np.uint32, 1) for name in names
    }


def _uncompressed(text: str) -> list[int]:
    """Run lengths from their text form.

    A character, less 48, is five bits of a signed number, lowest first, and a sixth bit that says that more follow.
    From the fourth on, a number is the difference from the run two before it.
    """
    if not re.fullmatch("[0-o]*(?<![P-o])", text):
        raise ValueError(f"`counts` is no compressed list of run lengths: {text!r:.40}")
    counts: list[int] = []
    for group in re.findall("[P-o]*[0-O]", text):
        number = sum((ord(each) - 48 & 31) << 5 * place for place, each in enumerate(group))
        number -= (number >> 5 * len(group) - 1) << 5 * len(group)
        counts.append(number + (counts[-2] if len(counts) > 2 else 0))
    return counts
