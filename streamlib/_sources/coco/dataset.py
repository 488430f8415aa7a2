"""CocoDataset."""

import os
from collections.abc import Callable
from typing import Any

from streamlib._api.dataset_cache import DatasetCache
from streamlib._base import checks
from streamlib._graph.recipe import Recipe
from streamlib._sources.annotated import AnnotatedDataset, AnnotatedImages, kept
from streamlib._sources.files.listing import Shuffle

from .annotations import TASKS, lines_of, read_annotations


class CocoDataset(AnnotatedDataset):
    """Images with annotations in COCO's JSON, a row for each image. The annotation file is read at the call.

    The first column is `image`. The others have a line for each of the image's N annotations, in the file's order:

    | `task` | float32 | uint32, of shape (N, 1) |
    |---|---|---|
    | `"Detection"` | `bbox`, (N, 4): x, y, width, height | `category_id`, `iscrowd` |
    | `"Panoptic"` | `bbox`, (N, 4), for each segment | `category_id`, `iscrowd`, `area` |
    | `"Keypoint"` | `keypoints`, (N, 3 * points) | `num_keypoints` |
    | `"Stuff"` | `segmentation`, padded with -1 | `iscrowd` |

    `"Captioning"` gives `captions`, strings of shape (N, 1). `segmentation` has a line for each polygon, so it can have
    more than N, and a line of run lengths for each mask.

    As in MindSpore, `get_class_indexing` gives `{name: [id]}`, or `{name: [id, isthing]}` for `"Panoptic"`. For the
    other tasks it is empty. Unlike MindSpore, it reads compressed run lengths, ids of images that are strings, and
    backslashes in `file_name`. It refuses two images with one id, and a box that is not four numbers or has a negative
    side. Two images with one `file_name` stay two rows.

    Args:
        dataset_dir: The local folder in which each `file_name` starts. Pass "/" if those are absolute.
        annotation_file: The local JSON file.
        task: Which annotations to read.
        num_samples: At most this many rows a pass, in each shard. None and 0 mean all.
        num_parallel_workers: The number of worker processes. None chooses it from the CPUs.
        shuffle: Whether each pass has a new order. By default it has, unless there is a sampler. `Shuffle.ROWS`
            gives one that takes no memory.
        decode: Give RGB pixels of shape (H, W, 3), in place of the file's bytes as 1-D uint8.
        sampler: Chooses the rows, in place of `num_samples`, `shuffle`, `num_shards` and `shard_id`.
        num_shards: Split the rows into this many parts, and read one of them.
        shard_id: Which part to read, from 0.
        cache: A `DatasetCache`, to make these rows only once.
        extra_metadata: Add the column `_meta-filename`: the `file_name` without its extension. MindSpore hides that
            column until it is renamed, and cuts the name at its first dot.
        decrypt: A function that gets an image's path and returns its bytes.
        keep_empty: Whether an image without annotations is a row, with N = 0. None leaves it out, as MindSpore does,
            but with a warning.

    Example:
        >>> import json, pathlib
        >>> _ = pathlib.Path("1.ppm").write_bytes(b"P6 1 1 255 abc")
        >>> _ = pathlib.Path("train.json").write_text(json.dumps({
        ...     "images": [{"id": 1, "file_name": "1.ppm"}],
        ...     "annotations": [{"image_id": 1, "bbox": [0, 0, 1, 1], "category_id": 7}],
        ...     "categories": [{"id": 7, "name": "dot"}],
        ... }))
        >>> ds.CocoDataset(".", "train.json", decode=True).output_shapes()
        [[1, 1, 3], [1, 4], [1, 1], [1, 1]]
    """

    def __init__(
        self,
        dataset_dir: str | os.PathLike[str],
        annotation_file: str | os.PathLike[str],
        task: str = "Detection",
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
        root, path = checks.folder("dataset_dir", dataset_dir), _local_file(annotation_file)
        files, annotations, categories = read_annotations(path, checks.choice("task", task, TASKS))
        rows = kept(list(map(lines_of, annotations)), files, keep_empty, path)
        files = [files[row] for row in rows]
        columns = TASKS[task].columns([annotations[row] for row in rows])
        names = [os.path.splitext(file)[0] for file in files] if checks.flag("extra_metadata", extra_metadata) else None
        recipe = Recipe("coco", {"task": task})
        read = AnnotatedImages(
            "CocoDataset", recipe, root, {"image": files}, columns, names, decrypt, num_parallel_workers
        )
        classes: dict[str, Any] = {
            each.name: [int(each.id), *[int(bool(each.isthing))] * (task == "Panoptic")] for each in categories
        }
        read.classes = classes
        super().__init__(read, sampler, num_samples, shuffle, num_shards, shard_id)
        self._finish(read, decode, cache)


def _local_file(value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"annotation_file must be a path, got {value!r}.")
    if "://" in (path := os.fsdecode(value)):  # not shown, as it may hold a password
        raise ValueError("annotation_file must be on this machine, not a URL. Download or mount it.")
    if not os.path.isfile(path):
        raise ValueError(f"annotation_file {path!r} does not exist or is not a file.")
    return path
