"""The pinned pipelines. Add cases freely, but never change one that has a fixture. They use public names only.

A case's name has, as words of their own, the public names that it pins. Every small case is also put before a cache.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from released import user_code as user
from released.inputs import picture

import streamlib as ds
from streamlib import slots, text, transforms, vision
from streamlib.transforms import py_transforms as py_data
from streamlib.vision import c_transforms, py_transforms

HERE = "/proc/self/cwd/"  # cache keys hold absolute paths, and this one is the same on every machine


class Case(NamedTuple):
    build: Callable
    coarse: bool = False  # its pixels may differ a little between libraries and processors
    large: bool = False
    epochs: int = 2
    keyed: bool = True  # False where the key that the release made holds a descriptor or an address
    saved_by: Callable | None = None  # the pipeline whose states it loads, if that is another


CASES = {}


def case(name, build, *arguments, **options):
    assert name not in CASES, name
    CASES[name] = Case(partial(build, *arguments), **options)


def numbers(count=40, **options):
    return ds.NumpySlicesDataset({"n": np.arange(count)}, **options)


def generated(source, **options):
    return ds.GeneratorDataset(source, ["n"], **options)


def lists():
    return ds.JSONLinesDataset(HERE + "?.jsonl", ["n", "ids"])


# File sources

READERS = {
    "txt": ds.TextFileDataset,
    "csv": partial(ds.CSVDataset, column_defaults=[0, ""]),
    "jsonl": ds.JSONLinesDataset,
    "clue": ds.CLUEDataset,
    "tar": ds.WebDataset,
    "tfrecord": ds.TFRecordDataset,
    "parquet": ds.ParquetDataset,
}
PACKED = ["txt.gz", "txt.bz2", "txt.zst", "csv.gz", "jsonl.zst", "clue.bz2", "tar.gz", "tfrecord.gz", "tfrecord.zlib"]
MODES = ["FALSE", "FILES", "GLOBAL", "BLOCKS"]


def files(pattern, mode="GLOBAL", shard=None, **options):
    _, kind, *packing = pattern.split(".")
    if kind == "tfrecord" and packing:
        options["compression_type"] = {"gz": "GZIP", "zlib": "ZLIB"}[packing[0]]
    source = READERS[kind](HERE + pattern, shuffle=ds.Shuffle[mode], **options)
    return source.shard(*shard) if shard else source


for kind, reader in READERS.items():
    title = getattr(reader, "func", reader).__name__
    for mode in MODES:
        case(f"{title} {mode}", files, f"?.{kind}", mode)
    for mode in MODES if kind in ("csv", "parquet") else ["GLOBAL"]:
        case(f"{title} {mode} shard", files, f"?.{kind}", mode, (3, 1))
        case(f"{title} {mode} 2 shards", partial(files, num_shards=2, shard_id=1), f"?.{kind}", mode)
        case(f"{title} {mode} 4 shards", partial(files, num_shards=4, shard_id=3), f"?.{kind}", mode)
    case(f"{title} num_samples", partial(files, num_samples=20), f"?.{kind}")
for kind in sorted(READERS.keys() - {"parquet"}):
    case(f"{kind} ROWS", files, f"?.{kind}", "ROWS")
case("csv ROWS shard", files, "?.csv", "ROWS", (3, 1))
case("csv ROWS 2 shards", partial(files, num_shards=2, shard_id=1), "?.csv", "ROWS")


def randomly_sampled(first):
    (joined := first() + numbers()).use_sampler(ds.RandomSampler())
    return joined


case("RandomSampler over a concat", randomly_sampled, numbers)
case("RandomSampler over a mapped concat", randomly_sampled, lambda: numbers().map(abs))
case("DatasetCache", lambda: numbers().map(abs, cache=ds.DatasetCache(1)))
case("ROWS of a table", lambda: numbers(4096, shuffle=ds.Shuffle.ROWS, num_samples=40))
case("ROWS of a cipher", lambda: numbers(4097, shuffle=ds.Shuffle.ROWS, num_samples=40))
for kind in PACKED:
    for mode in ("GLOBAL", "BLOCKS"):
        case(f"{kind} {mode}", files, f"?.{kind}", mode)
for kind in ("tar", "tfrecord"):
    case(f"{kind} equal rows", partial(files, num_shards=2, shard_id=1, shard_equal_rows=True), f"?.{kind}")
for tail in ("pad", "drop", "keep"):
    case(f"shard {tail}", lambda tail: numbers().shard(3, 2, tail), tail)
    case(f"shard {tail} of files", files, "?.txt", "BLOCKS", (3, 2, tail))
    case(f"shard {tail} of a stream", lambda tail: generated(user.counted).shard(3, 2, tail), tail)


def schema():
    made = ds.Schema()
    made.add_column("n", "int64", [1])
    return made


case("tfrecord Schema", lambda: files("?.tfrecord", schema=schema()))
case("csv untyped", lambda: ds.CSVDataset(HERE + "?.csv", column_names=["a", "b"], skip_rows=1, encoding="latin-1"))
case("jsonl options", lambda: files("?.jsonl", columns_list=["n"], column_types={"n": "int32"}, fill_nulls={"n": 0}))
case("parquet options", lambda: files("?.parquet", columns_list=["t", "n"], fill_nulls={"n": -1}))
case("tar options", lambda: files("?.tar", columns_list=["cls"], raw_columns=["cls"]))

# Indexable sources and generators

INDEXABLE = {
    "NumpySlicesDataset": numbers,
    "GeneratorDataset": lambda **options: generated(user.Indexable(), **options),
    "ImageFolderDataset": partial(ds.ImageFolderDataset, HERE + "images"),
    "Cifar10Dataset": partial(ds.Cifar10Dataset, HERE + "cifar10"),
    "Cifar100Dataset": partial(ds.Cifar100Dataset, HERE + "cifar100", "train"),
    "MnistDataset": partial(ds.MnistDataset, HERE + "mnist", "train"),
    "FashionMnistDataset": partial(ds.FashionMnistDataset, HERE + "mnist", "train"),
}
for title, source in INDEXABLE.items():
    case(title, source)
    case(f"{title} in order", partial(source, shuffle=False, num_samples=11))
    case(f"{title} 4 shards", partial(source, num_shards=4, shard_id=3))
case("ImageFolderDataset decoded", partial(INDEXABLE["ImageFolderDataset"], decode=True, class_indexing={"b": 5}))
MIND = partial(ds.MindDataset, HERE + "set.mindrecord0")
case("MindDataset", MIND)
case("MindDataset in order", partial(MIND, ["n"], shuffle=False, num_samples=11))
case("MindDataset padded", partial(MIND, ["n"], num_shards=5, shard_id=3, padded_sample={"n": -1}, num_padded=3))
case("MindDataset by class", lambda: MIND(sampler=ds.PKSampler(1, shuffle=True, class_column="n")))
for mode in ("FILES", "INFILE"):
    case(f"MindDataset {mode}", partial(MIND, shuffle=ds.Shuffle[mode]))
    case(f"MindDataset {mode} 4 shards", partial(MIND, shuffle=ds.Shuffle[mode], num_shards=4, shard_id=3))
case("PaddedDataset", lambda: ds.PaddedDataset([{"n": np.array(n)} for n in range(7)]))
case("generator function", generated, user.counted)
case("generator function 3 shards", partial(generated, num_shards=3, shard_id=1), user.counted)
case("generator iterable", lambda: generated(user.Iterable()))
case("generator iterator", lambda: generated(user.Rewinding()))
case("generator one-shot", lambda: generated(iter([(np.array(n),) for n in range(20)])), epochs=1)
case("generator list", lambda: generated([(np.array(n),) for n in range(20)], column_types=[ds.int64]))
case("generator workers", lambda: generated(user.Indexable(), num_parallel_workers=2))
case("generator reads a dataset", lambda: generated(user.Reading(numbers().map(transforms.TypeCast("int32")))))
case("generator reads files", lambda: generated(user.Reading(files("?.jsonl").project("n"))))
case("generator of a dataset", lambda: generated(numbers()), keyed=False)

# Samplers


def sampled(make):
    return numbers(sampler=make())


def with_child():
    sampler = ds.DistributedSampler(2, 1)
    sampler.add_child(ds.SubsetRandomSampler(list(range(5, 35))))
    return sampler


def resampled(method):
    source = numbers()
    getattr(source, method)(ds.RandomSampler(num_samples=15))
    return source


SAMPLERS = {
    "SequentialSampler": partial(ds.SequentialSampler, 3, 20),
    "RandomSampler": ds.RandomSampler,
    "RandomSampler replacing": partial(ds.RandomSampler, True, 50),
    "DistributedSampler": partial(ds.DistributedSampler, 3, 2),
    "DistributedSampler offset": partial(ds.DistributedSampler, 3, 1, False, offset=1),
    "SubsetSampler": partial(ds.SubsetSampler, [7, 3, 3, 20, 1, 39]),
    "SubsetRandomSampler": partial(ds.SubsetRandomSampler, list(range(25)), 20),
    "WeightedRandomSampler": partial(ds.WeightedRandomSampler, [1.0, 4.0] * 20),
    "WeightedRandomSampler once": partial(ds.WeightedRandomSampler, [1.0, 4.0] * 20, 25, False),
    "child sampler": with_child,
    "Sampler of the user": user.OwnSampler,
    "list as sampler": lambda: [5, 3, 8, 1, 1, 30],
}
for title, make in SAMPLERS.items():
    case(title, sampled, make)
case("PKSampler", lambda: ds.ImageFolderDataset(HERE + "images", sampler=ds.PKSampler(4, shuffle=True)))
case("PKSampler in order", lambda: ds.Cifar10Dataset(HERE + "cifar10", sampler=ds.PKSampler(2)))
case("add_sampler", resampled, "add_sampler")
case("use_sampler", resampled, "use_sampler")

# Steps


def documents(count):
    return ds.NumpySlicesDataset({"ids": [np.arange(n % 9) + n for n in range(count)]})


def other():
    return numbers(25).map(operator.neg)


def padded_shard():
    joined = numbers(10, shuffle=False) + ds.PaddedDataset([{"n": np.array(-1)}] * 2)
    joined.use_sampler(ds.DistributedSampler(3, 1, False))
    return joined


STEPS = {
    "map": lambda: numbers().map(operator.neg),
    "map function": lambda: numbers().map(user.double),
    "map closure": lambda: numbers().map([user.adder(3), partial(operator.mul, 3), np.negative]),
    "map draws": lambda: numbers().map(user.noise).map(user.noise),
    "map draws after batch": lambda: numbers().batch(3).map(user.noise),
    "map draws from files": lambda: files("?.parquet").map(user.noise, "n"),
    "map columns": lambda: lists().map(transforms.Duplicate(), "n", ["a", "b"], ["b", "ids"]),
    "map draws shuffle": lambda: numbers().map(user.noise).shuffle(9).filter(user.uneven).batch(4).repeat(2),
    "filter": lambda: numbers().filter(operator.truth),
    "filter draws": lambda: numbers().filter(user.coin, "n").map(user.noise),
    "flat_map": lambda: numbers(8).flat_map(user.few),
    "apply": lambda: numbers().apply(operator.methodcaller("batch", 3)),
    "batch": lambda: numbers().batch(7),
    "batch dropping": lambda: numbers().batch(7, True).batch(2),
    "batch sizes": lambda: numbers().batch(user.batch_size),
    "batch per_batch_map": lambda: numbers().batch(6, per_batch_map=user.batch_noise, input_columns=["n"]),
    "batch pad_info": lambda: lists().batch(5, pad_info={"ids": ([12], -1)}),
    "padded_batch": lambda: lists().padded_batch(5, pad_info={}),
    "batch_by_tokens": lambda: lists().batch_by_tokens(30, "ids"),
    "batch_by_tokens sorted": lambda: lists().batch_by_tokens(
        30, "ids", element_length_function=user.length, max_rows=4, sort_window=15
    ),
    "bucket_batch_by_length": lambda: lists().bucket_batch_by_length("ids", [3, 7], [4, 3, 2]),
    "buckets padded": lambda: lists().bucket_batch_by_length("ids", [5, 20], [4, 3, 2], user.length, None, True, True),
    "shuffle": lambda: numbers(shuffle=False).shuffle(9),
    "shuffle twice": lambda: generated(user.counted).shuffle(9).shuffle(100),
    "shuffle of wide rows": lambda: ds.NumpySlicesDataset({"n": np.arange(20_000).reshape(20, -1)}).shuffle(6),
    "shuffle past a transform": lambda: numbers().map(user.RandomShift()).shuffle(9),
    "repeat": lambda: numbers(12).repeat(3),
    "repeat for ever": lambda: numbers(12).map(user.noise).repeat().take(40),
    "skip": lambda: numbers().skip(7),
    "take": lambda: numbers().take(17),
    "project": lambda: lists().project("ids"),
    "rename": lambda: numbers().rename("n", "m"),
    "concat": lambda: numbers().concat(other()),
    "concat sampled": padded_shard,
    "zip": lambda: ds.zip((numbers(), other().rename("n", "m"))),
    "zip draws": lambda: numbers().map(user.noise).zip(numbers().map(user.noise).rename("n", "m")),
    "split": lambda: numbers(shuffle=False).split([0.3, 0.7])[1],
    "split in order": lambda: numbers(shuffle=False).split([10, 30], False)[1],
    "split of files": lambda: files("?.txt", "FALSE").split([0.3, 0.7])[1],
    "mix": lambda: ds.mix([numbers(), other()]),
    "mix continue": lambda: ds.mix([numbers(), other()], [1, 3], on_exhausted="continue"),
    "mix restart": lambda: ds.mix([numbers(), other().take(6)], [3, 1], on_exhausted="restart").batch(4),
    "mix shard": lambda: ds.mix([numbers(), other()], [2, 1]).shard(2, 1),
    "pack": lambda: lists().project("ids").pack(7, "ids"),
    "pack best fit": lambda: lists().project("ids").pack(7, "ids", method="best_fit", window=6, drop_remainder=True),
    "pack default window": lambda: documents(900).pack(3, "ids", method="best_fit").batch(100),
    "pack mix shard": lambda: ds.mix([documents(n).pack(8, "ids") for n in (30, 4)], on_exhausted="restart").shard(
        2, 1
    ),
    "shard draws": lambda: numbers().shard(4, 3, "drop").map(user.noise).batch(2),
    "batch ragged": lambda: lists().batch(3, ragged=True).project("n"),
    "batch collate_fn": lambda: numbers().batch(3, collate_fn=np.sum, output_columns="sum").map(np.asarray),
    "batch_sampler": lambda: generated(list(range(9)), batch_sampler=[[4, 1], [0], [8, 2, 2], [3], [5, 6]]),
    "unbatch": lambda: numbers().batch(7).unbatch().shuffle(5),
    "cache": lambda: numbers().cache(),
    "cache draws shuffle": lambda: numbers().map(user.noise).cache().shuffle(15),
    "cache shuffle ROWS": lambda: numbers().map(user.noise).cache().shuffle(ds.Shuffle.ROWS).shard(2, 1),
    "cache named": lambda: numbers().cache(HERE + "inner").map(operator.neg),
    "cache named shuffle": lambda: files("?.csv").cache(HERE + "inner").shuffle(15),
}
for title, build in STEPS.items():
    case(title, build)
case("ArrowDataset", lambda: ds.ArrowDataset(pa.table({"n": np.arange(40)})).shard(2, 1), keyed=False)


def with_errors(mode, build):
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode[mode])
    return build()


case("RETURN", with_errors, "RETURN", numbers)
for mode in ("SKIP", "REPLACE"):
    case(f"{mode} in map", with_errors, mode, lambda: numbers().map(user.fragile).map(user.noise).batch(3))
    case(f"{mode} in a file", with_errors, mode, partial(files, "bad.csv"))
    case(f"{mode} in blocks", with_errors, mode, partial(files, "bad.csv", "BLOCKS", (2, 1)))


def rank(count, number, size):
    return numbers(96).shard(count, number).map(user.RandomShift()).batch(size)


def file_rank(number):
    return files("?.parquet", "BLOCKS", (3, number)).project("n").batch(2)


case("state of another rank", rank, 4, 3, 2, saved_by=partial(rank, 4, 0, 2))
case("state of more ranks", rank, 2, 1, 4, saved_by=partial(rank, 4, 0, 2))
case("state of fewer ranks", rank, 3, 2, 2, saved_by=partial(rank, 2, 1, 3))
case("state of another rank of files", file_rank, 2, saved_by=partial(file_rank, 0))

# Slots

SLOTS = [slots.Slot("n", "int64"), slots.Slot("ids", "int64", lod_level=1)]
COMMANDS = {"plain": lambda: "cat", "command": lambda: "cat | cat", "generator": user.Words, "text": user.StringWords}


def slotted(kind, command, names=("0", "1", "2"), *calls, **settings):
    dataset = getattr(slots, kind)()
    dataset.init(**{"batch_size": 4, "use_var": SLOTS, "pipe_command": COMMANDS[command]()} | settings)
    dataset.set_filelist([f"{HERE}{name}.slots" for name in names])
    if kind == "InMemoryDataset":
        dataset.load_into_memory()
    for call in calls:
        call(dataset)
    return dataset


LOCAL = operator.methodcaller("local_shuffle")
GLOBAL = operator.methodcaller("global_shuffle", num_shards=2, shard_id=1)
in_memory = partial(slotted, "InMemoryDataset", "plain")
for command in COMMANDS:
    case(f"QueueDataset {command}", slotted, "QueueDataset", command)
    case(f"InMemoryDataset {command}", slotted, "InMemoryDataset", command, keyed=False)
case("local_shuffle", in_memory, "012", LOCAL, LOCAL, keyed=False)
case("global_shuffle", in_memory, "012", GLOBAL, keyed=False)
case(
    "slots_shuffle",
    partial(in_memory, fea_eval=True),
    "012",
    operator.methodcaller("slots_shuffle", ["ids"]),
    keyed=False,
)
case("slots merged", partial(in_memory, merge_size=2, use_var=SLOTS[1:], batch_size=2), ["ids"], GLOBAL, keyed=False)

# Transforms


def pictures():
    return ds.NumpySlicesDataset({"image": np.stack([picture(5 * n) for n in range(6)]), "label": np.arange(6)})


def on_images(make, way):
    """A function before the transform sends rows through it one by one; without one it may get whole columns."""
    finish = [vision.Rescale(0.5, 1.0), vision.HWC2CHW()]
    before, after = {
        "rows": ([np.copy], []),
        "columns": ([], []),
        "fused": ([], finish),
        "PIL": ([vision.ToPIL()], []),
    }[way]
    return pictures().map([*before, make(), *after, *[np.asarray] * (way == "PIL")], "image")


def flips():
    return [vision.RandomHorizontalFlip(), vision.RandomCrop(20), vision.VerticalFlip()]


EXACT = {
    "RandomCrop": partial(vision.RandomCrop, (16, 20)),
    "RandomCrop padded": partial(vision.RandomCrop, 30, 2, True, 9, vision.Border.REFLECT),
    "RandomHorizontalFlip": vision.RandomHorizontalFlip,
    "RandomVerticalFlip": vision.RandomVerticalFlip,
    "CutOut": partial(vision.CutOut, 8, 2),
    "RandomApply": lambda: transforms.RandomApply(flips(), 0.6),
    "RandomChoice": lambda: transforms.RandomChoice(flips()),
    "RandomOrder": lambda: transforms.RandomOrder(flips()),
    "Compose": lambda: transforms.Compose(flips()),
    "StackTransform that draws": user.RandomDarken,
}
COARSE = {
    "RandomResizedCrop": partial(vision.RandomResizedCrop, 16),
    "RandomResizedCrop falling back": partial(vision.RandomResizedCrop, 16, (0.7, 1.0), (0.3, 3.0), max_attempts=2),
    "RandomResize": partial(vision.RandomResize, 10),
    "RandomRotation": partial(vision.RandomRotation, 80, vision.Inter.BILINEAR, fill_value=128),
    "RandomColorAdjust": partial(vision.RandomColorAdjust, 0.4, 0.4, 0.4, 0.2),
    "RandomGrayscale": partial(vision.RandomGrayscale, 0.5),
}
for title, make in (EXACT | COARSE).items():
    for way in ("rows", "columns", "fused", "PIL"):
        case(f"{title} {way}", on_images, make, way, coarse=title in COARSE)


def spotted(*operations):
    """Sharpness changes no mean of a smooth image. Each value here is one pixel's."""
    spots = np.tile(np.array([[100, 160], [160, 100]], np.uint8)[None, :, :, None], (6, 4, 4, 3))
    return ds.NumpySlicesDataset({"image": spots}).map([*operations, vision.Crop((3, 3), 2), np.asarray])


case("RandomSharpness", lambda: spotted(vision.RandomSharpness()), coarse=True)
case("RandomSharpness PIL", lambda: spotted(vision.ToPIL(), vision.RandomSharpness()), coarse=True)


def mapped(make):
    return pictures().map(make(), "image")


def mixed(make):
    return pictures().map(transforms.OneHot(6), "label").batch(3).map(make(), ["image", "label"])


def decoded(make):
    return ds.ImageFolderDataset(HERE + "jpeg").map(make(), "image")


def with_boxes(make):
    boxes = np.tile(np.float32([[0, 0, 4, 4], [6, 5, 10, 12], [15, 16, 5, 4]]), (6, 1, 1))
    columns = {
        "image": np.stack([picture(5 * n) for n in range(6)]),
        "bbox": boxes,
        "label": np.tile([7, 8, 9], (6, 1)),
    }
    return ds.NumpySlicesDataset(columns).map(make(), list(columns))


AUGMENTATIONS = {
    "AdjustBrightness": partial(vision.AdjustBrightness, 1.4),
    "AdjustContrast": partial(vision.AdjustContrast, 1.4),
    "AdjustGamma": partial(vision.AdjustGamma, 0.6, 1.1),
    "AdjustHue": partial(vision.AdjustHue, 0.2),
    "AdjustSaturation": partial(vision.AdjustSaturation, 0.4),
    "AdjustSharpness": partial(vision.AdjustSharpness, 3),
    "Affine": partial(vision.Affine, 20, (0.1, -0.2), 1.2, (5, 9), vision.Inter.BILINEAR, 128),
    "AutoAugment": partial(vision.AutoAugment, interpolation=vision.Inter.BILINEAR, fill_value=128),
    "AutoAugment CIFAR10": partial(vision.AutoAugment, vision.AutoAugmentPolicy.CIFAR10, vision.Inter.BILINEAR, 128),
    "AutoAugment SVHN": partial(vision.AutoAugment, vision.AutoAugmentPolicy.SVHN, vision.Inter.BILINEAR, 128),
    "AutoContrast RandomAutoContrast": lambda: [vision.AutoContrast(2), vision.RandomAutoContrast(20)],
    "GaussianBlur Grayscale": lambda: [vision.GaussianBlur(9), vision.Grayscale(3)],
    "RandAugment": partial(vision.RandAugment, 1, 20, interpolation=vision.Inter.BILINEAR, fill_value=128),
    "RandomAdjustSharpness": partial(vision.RandomAdjustSharpness, 30),
    "RandomAffine": partial(vision.RandomAffine, 30, (-0.2, 0.2, 0, 0.2), (0.8, 1.2), 10, vision.Inter.BILINEAR, 128),
    "RandomColor": vision.RandomColor,
    "Rotate": partial(vision.Rotate, 30, vision.Inter.BILINEAR, fill_value=128),
    "TrivialAugmentWide": partial(vision.TrivialAugmentWide, interpolation=vision.Inter.BILINEAR, fill_value=128),
}
EXACT_AUGMENTATIONS = {
    "Equalize Invert Posterize Solarize": lambda: [
        vision.Equalize(),
        vision.Invert(),
        vision.Posterize(5),
        vision.Solarize(99),
    ],
    "FiveCrop": lambda: [vision.FiveCrop(5), user.stacked],
    "PadToSize": partial(vision.PadToSize, 41, fill_value=7),
    "RandomEqualize RandomInvert": lambda: [vision.RandomEqualize(), vision.RandomInvert()],
    "RandomPosterize RandomSolarize": lambda: [vision.RandomPosterize((2, 6)), vision.RandomSolarize()],
    "RandomSelectSubpolicy": lambda: vision.RandomSelectSubpolicy(
        [[(vision.Invert(), 0.5), (vision.RandomCrop(20), 0.7)], [(vision.RandomVerticalFlip(), 1)]]
    ),
    "TenCrop": lambda: [vision.TenCrop(5), user.stacked],
}
for title, make in (AUGMENTATIONS | EXACT_AUGMENTATIONS).items():
    case(title, mapped, make, coarse=title in AUGMENTATIONS)
WITH_BOXES = {
    "BoundingBoxAugment": lambda: vision.BoundingBoxAugment(vision.RandomInvert(0.8), 0.6),
    "RandomCropWithBBox": partial(vision.RandomCropWithBBox, 10, 2),
    "RandomHorizontalFlipWithBBox": vision.RandomHorizontalFlipWithBBox,
    "RandomResizeWithBBox": partial(vision.RandomResizeWithBBox, 10),
    "RandomResizedCropWithBBox": partial(vision.RandomResizedCropWithBBox, 16, (0.6, 1.0)),
    "RandomVerticalFlipWithBBox": vision.RandomVerticalFlipWithBBox,
    "ResizeWithBBox": partial(vision.ResizeWithBBox, 10),
}
for title, make in WITH_BOXES.items():
    case(title, with_boxes, make, coarse="Resize" in title)
case("CocoDataset", lambda: ds.CocoDataset(HERE + "images", HERE + "detection/coco.json"))
case("VOCDataset", lambda: ds.VOCDataset(HERE + "detection", "Detection"))


def two_columns():
    return pictures().map(transforms.Duplicate(), "image", ["a", "b"]).map(flips()[:2], ["a", "b"])


case("draws for two columns", two_columns)
case("MixUpBatch", mixed, vision.MixUpBatch, coarse=True)
case("CutMixBatch", mixed, partial(vision.CutMixBatch, vision.ImageBatchFormat.NHWC, prob=0.7), coarse=True)
ON_PICTURES = {
    "RandomErasing": lambda: [vision.HWC2CHW(), vision.RandomErasing(0.8)],
    "RandomErasing noise": lambda: [vision.ToTensor(), vision.RandomErasing(0.8, value="random"), np.signbit],
    "CenterCrop": partial(vision.CenterCrop, 10),
    "Crop": partial(vision.Crop, (1, 2), 10),
    "HorizontalFlip": vision.HorizontalFlip,
    "VerticalFlip": vision.VerticalFlip,
    "HWC2CHW": vision.HWC2CHW,
    "Normalize": partial(vision.Normalize, [120.0] * 3, [64.0] * 3),
    "NormalizePad": partial(vision.NormalizePad, [120.0] * 3, [64.0] * 3),
    "Pad": partial(vision.Pad, (1, 2), 7),
    "Rescale": partial(vision.Rescale, 0.25, -1.0),
    "ToPIL ToTensor": lambda: [vision.ToPIL(), vision.ToTensor()],
    "ToType": partial(vision.ToType, np.float32),
    "StackTransform": user.Halve,
    "c_transforms RandomCrop": partial(c_transforms.RandomCrop, 20, (1, 4)),
    "c_transforms Pad": partial(c_transforms.Pad, (1, 4)),
    "py_transforms Cutout": lambda: [vision.HWC2CHW(), py_transforms.Cutout(6, 2)],
    "py_transforms ToType": partial(py_transforms.ToType, np.int16),
    "py_transforms Normalize": lambda: [vision.ToTensor(), py_transforms.Normalize([0.5] * 3, [0.25] * 3)],
    "py_transforms NormalizePad": lambda: [vision.ToTensor(), py_transforms.NormalizePad([0.5] * 3, [0.25] * 3)],
    "py_transforms Compose": lambda: py_data.Compose([vision.ToPIL(), py_transforms.RandomCrop(9), np.asarray]),
}
for title, make in ON_PICTURES.items():
    case(title, mapped, make)
ON_FILES = {
    "Decode Resize": lambda: [vision.Decode(), vision.Resize(32), vision.CenterCrop(24)],
    "Decode PIL": lambda: [vision.Decode(True), vision.RandomResizedCrop(16), np.asarray],
    "Decode then a crop": lambda: [vision.Decode(), vision.RandomResizedCrop(16), vision.RandomHorizontalFlip()],
    "RandomCropDecodeResize": partial(vision.RandomCropDecodeResize, 16),
    "Decode min_size": partial(vision.Decode, min_size=8),
    "RandomCropDecodeResize reduce": partial(vision.RandomCropDecodeResize, 4, reduce=True),
    "c_transforms Decode": c_transforms.Decode,
    "py_transforms Decode": lambda: [py_transforms.Decode(), py_transforms.RandomHorizontalFlip(), np.asarray],
}
for title, make in ON_FILES.items():
    case(title, decoded, make, coarse=True)


def on_lists(column, make):
    return lists().take(12).map(make(), column)


ON_LISTS = {
    "Concatenate": ("ids", partial(transforms.Concatenate, 0, np.array([7]), np.array([8]))),
    "Fill": ("ids", partial(transforms.Fill, 3)),
    "Mask": ("ids", partial(transforms.Mask, transforms.Relational.GT, 3)),
    "OneHot": ("n", partial(transforms.OneHot, 64, 0.5)),
    "py_transforms OneHotOp": ("n", partial(py_data.OneHotOp, 64)),
    "PadEnd": ("ids", partial(transforms.PadEnd, [6], -1)),
    "Slice": ("ids", partial(transforms.Slice, slice(0, 3))),
    "TypeCast": ("ids", partial(transforms.TypeCast, ds.float32)),
    "Truncate": ("ids", partial(text.Truncate, 4)),
    "Transform by row": ("n", user.RandomNegate),
    "Transform by column": ("n", user.RandomShift),
    "Transform among functions": ("n", lambda: [operator.neg, user.RandomShift(), user.RandomNegate(0.3)]),
    "ArrayTransform": ("n", user.Square),
}
for title, (column, make) in ON_LISTS.items():
    case(title, on_lists, column, make)


def pairs():
    return lists().take(12).map(transforms.Duplicate(), "ids", ["a", "b"])


def on_text(make):
    return files("0.txt").map(make())


def vocab():
    return text.Vocab.from_list(["1", "2", "w", "##w", "ww"], ["[UNK]"])


case("Duplicate", pairs)
case("TruncateSequencePair", lambda: pairs().map(text.TruncateSequencePair(7), ["a", "b"]))
case("ToNumber", lambda: files("?.clue").take(12).map(text.ToNumber(ds.int32), "sentence1"))
ON_TEXT = {
    "WhitespaceTokenizer": text.WhitespaceTokenizer,
    "UnicodeCharTokenizer": text.UnicodeCharTokenizer,
    "BasicTokenizer": partial(text.BasicTokenizer, True),
    "BertTokenizer": lambda: text.BertTokenizer(vocab()),
    "WordpieceTokenizer": lambda: [text.WhitespaceTokenizer(), text.WordpieceTokenizer(vocab())],
    "AddToken": lambda: [text.WhitespaceTokenizer(), text.AddToken("w")],
    "Lookup": lambda: [text.WhitespaceTokenizer(), text.Lookup(vocab(), "[UNK]")],
}
for title, make in ON_TEXT.items():
    case(title, on_text, make)
# Each table of transforms, with the pipeline that takes one of them. pickles.py pins these too.
TRANSFORMS = [
    (EXACT | COARSE | ON_PICTURES | {"RandomSharpness": vision.RandomSharpness}, mapped),
    (ON_FILES, decoded),
    (ON_TEXT, on_text),
    (
        {"MixUpBatch": vision.MixUpBatch, "CutMixBatch": partial(vision.CutMixBatch, vision.ImageBatchFormat.NHWC)},
        mixed,
    ),
    *(({title: make}, partial(on_lists, column)) for title, (column, make) in ON_LISTS.items()),
]

# Inputs that are large enough for the sizes of chunks, windows, buffers and tasks to matter

large = partial(case, large=True)


def first_column(pattern, mode, size, shard=None):
    source = files(pattern, mode, shard)
    names = source.get_col_names()
    return source.project(next(name for name in ("n", "cls", *names) if name in names)).batch(size)


for kind in ("txt", "csv", "jsonl", "clue", "tar", "tfrecord"):
    for mode in ("FILES", "BLOCKS"):
        large(f"long {kind} {mode}", first_column, f"long?.{kind}", mode, 250)
for kind in ("txt.gz", "txt.bz2", "txt.zst", "tar.gz", "tfrecord.gz", "tfrecord.zlib"):
    for mode in ("FALSE", "BLOCKS"):
        large(f"long {kind} {mode}", first_column, f"long.{kind}", mode, 100)
large("long shard", first_column, "long?.csv", "BLOCKS", 100, (3, 1))
large("long shard in order", first_column, "long?.csv", "FALSE", 100, (3, 1))
large("windows of one file", first_column, "huge.csv", "BLOCKS", 5000)
large("windows of many streams", first_column, "many/*.csv.gz", "BLOCKS", 5000)
large("short lines BLOCKS", first_column, "short.txt", "BLOCKS", 20_000)
large("short lines GLOBAL", first_column, "short.txt", "GLOBAL", 20_000)
for name in ("groups", "narrow", "pairs", "wide", "text", "pages"):
    large(f"parquet {name} BLOCKS", first_column, f"{name}.parquet", "BLOCKS", 20_000)
for mode in ("FALSE", "GLOBAL"):
    large(f"parquet groups {mode}", first_column, "groups.parquet", mode, 20_000)
large("parquet text shard", first_column, "text.parquet", "FILES", 5000, (3, 1))
for command in COMMANDS:
    large(f"long slots {command}", partial(slotted, batch_size=250), "QueueDataset", command, ["long0", "long1"])
large("long slots loaded", partial(in_memory, batch_size=250), ["long0", "long1"], LOCAL)
large("tasks of map", lambda: numbers(9000).map(user.noise).batch(500))
large("tasks of filter", lambda: numbers(9000).filter(user.coin).batch(500))
large("tasks of a file", lambda: files("long?.csv", "FILES").map(user.noise, "n").project("n").batch(500))
large("tasks of a generator", lambda: generated(user.Indexable(), sampler=ds.RandomSampler(True, 9000)).batch(500))
for title, make in {
    "permuted": ds.RandomSampler,
    "replaced": partial(ds.RandomSampler, True),
    "weighted": partial(ds.WeightedRandomSampler, [1.0, 4.0] * 75_000),
    "distributed": partial(ds.DistributedSampler, 2, 1),
}.items():
    large(f"many indices {title}", lambda make: numbers(150_000, sampler=make()).batch(10_000), make)
large("many rows shuffled", lambda: numbers(150_000).map(user.RandomShift()).shuffle(30_000).batch(10_000))
large("many rows cached", lambda: numbers(300_000).cache().shuffle(100_000).batch(10_000))
large(
    "many rows mixed", lambda: ds.mix([numbers(90_000), numbers(20_000)], [3, 1], on_exhausted="restart").batch(10_000)
)
large(
    "many images fused",
    lambda: (
        ds.Cifar10Dataset(HERE + "cifar10", sampler=ds.RandomSampler(True, 24_000))
        .map(
            [vision.RandomCrop(16, 4), vision.RandomHorizontalFlip(), vision.Rescale(0.5, 0), vision.HWC2CHW()], "image"
        )
        .batch(500)
    ),
)
