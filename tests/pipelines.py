"""Random pipelines for the property tests, each with a plain-Python model of its rows.

A source or step joins those tests by a line in `SOURCES` or `STEPS`. Every row has a number `x` (or, after a batch,
an array of them) as its first column; the model follows that column.
"""

import io
import itertools
import json
import random
import tarfile
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import strategies as st
from mindrecords import write_plain
from PIL import Image

import streamlib as ds


class Case(NamedTuple):
    dataset: ds.Dataset
    model: list  # the first column, or only the right number of rows once `known` is False
    known: bool = True  # no shuffle so far
    ragged: bool = False  # a short batch may be in it, so it cannot be batched again


class Build(NamedTuple):
    folder: object
    workers: int | None
    names: itertools.count

    def name(self):
        return f"c{next(self.names)}"


class Indexable:
    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return index, np.float32(random.random())


class Reshuffler:
    """A user's sampler that advances its own seed."""

    def __init__(self, count):
        self.count, self.seed = count, 0

    def __iter__(self):
        self.seed += 1
        return iter(np.random.RandomState(self.seed).permutation(self.count))


def generator(count):
    def rows():
        for number in range(count):
            yield number, "x" * np.random.randint(4)

    return rows


def csv_files(build, count, **arguments):
    paths = []
    for part, numbers in enumerate(np.array_split(np.arange(count + 1), 3)):
        paths.append(build.folder / f"{count}-{part}.csv")
        if not paths[-1].exists():
            paths[-1].write_text("x,note\n" + "".join(f'{number},"line\n{number}"\n' for number in numbers))
    dataset = ds.CSVDataset(paths, column_defaults=[np.int64(0)], num_parallel_workers=build.workers, **arguments)
    return dataset.rename("note", build.name())


def text_file(build, count, **arguments):
    path = build.folder / f"{count}.txt"
    if not path.exists():
        path.write_text("".join(f"{number}\n" for number in range(count + 1)))
    dataset = ds.TextFileDataset(path, num_parallel_workers=build.workers, **arguments)
    return dataset.map(ds.text.ToNumber(ds.int64), "text", "x")


def json_lines(build, count, pad=0, **arguments):
    path = build.folder / f"{count}-{pad}.jsonl"
    if not path.exists():
        path.write_text("".join(f'{{"x": {number}{" " * pad}}}\n' for number in range(count + 1)))
    return ds.JSONLinesDataset(path, num_parallel_workers=build.workers, **arguments)


def tar_shard(build, count, **arguments):
    path = build.folder / f"{count}.tar"
    if not path.exists():
        with tarfile.open(path, "w") as tar:
            for number in range(count + 1):
                info = tarfile.TarInfo(f"{number}.cls")
                info.size = 8
                tar.addfile(info, io.BytesIO(b"%8d" % number))
    return ds.WebDataset(path, ["cls"], num_parallel_workers=build.workers, **arguments).rename("cls", "x")


def parquet_files(build, count, **arguments):
    paths = [build.folder / f"{count}-{part}.parquet" for part in range(3)]
    for path, x in zip(paths, np.array_split(np.arange(count + 1), 3), strict=True):
        if not path.exists():
            pq.write_table(pa.table({"x": x, "note": x.astype(str)}), path, row_group_size=5)
    return ds.ParquetDataset(paths, num_parallel_workers=build.workers, **arguments).rename("note", build.name())


def arrow_file(build, count, **arguments):
    if not (path := build.folder / f"{count}.arrow").exists():
        table = pa.table({"x": np.arange(count + 1), "note": [str(number) for number in range(count + 1)]})
        with pa.ipc.new_stream(str(path), table.schema) as writer:
            writer.write_table(table, 5)
    return ds.ArrowDataset(path, num_parallel_workers=build.workers, **arguments).rename("note", build.name())


def mind_files(build, count, **arguments):
    schema, names = (
        {"x": {"type": "int64"}, "ids": {"type": "int32", "shape": [2]}},
        [f"{count}.mind{n}" for n in "012"],
    )
    for name, part in zip(names, np.array_split(np.arange(count + 1), 3), strict=True):
        if not (build.folder / name).exists():
            rows = [{"x": x, "ids": np.int32([x, x**3])} for x in part.tolist()]
            write_plain(build.folder / name, schema, rows, group_rows=7, members=names)
    dataset = ds.MindDataset(build.folder / names[0], ["x", "ids"], build.workers, **arguments)
    return dataset.rename("ids", build.name())


def python(build, source, **arguments):
    return ds.GeneratorDataset(source, ["x", build.name()], num_parallel_workers=build.workers, **arguments)


def slices(build, count, **arguments):
    data = {"x": np.arange(count + 1), build.name(): [b"\0" * (number % 3) for number in range(count + 1)]}
    return ds.NumpySlicesDataset(data, num_parallel_workers=build.workers, **arguments)


def padded_shard(dataset):
    dataset.use_sampler(ds.DistributedSampler(3, 2, shuffle=False))
    return dataset


def chained(count):
    sampler = ds.DistributedSampler(2, 0)
    sampler.add_child(ds.SubsetRandomSampler(range(count + 1)))
    return sampler


def images(build, sampler):
    """Decoded and put through random built-in transforms."""
    for number in range(6):
        if not (path := build.folder / "images" / str(number % 3) / f"{number}.png").exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.random.default_rng(number).integers(0, 256, (6, 5, 3), np.uint8)).save(path)
    dataset = ds.ImageFolderDataset(
        build.folder / "images", sampler=sampler, decode=True, num_parallel_workers=build.workers
    )
    augment = [
        ds.vision.RandAugment(),
        ds.vision.RandomCrop(4),
        ds.transforms.RandomApply([ds.vision.HorizontalFlip()]),
    ]
    dataset = dataset.map(augment, "image").map(ds.transforms.TypeCast(ds.int64), "label")
    return dataset.project(["label", "image"]).rename(["label", "image"], ["x", build.name()])


def coco(build, count):
    """Each image's category is its number. A crop may drop its second box."""
    Image.fromarray(np.arange(90, dtype=np.uint8).reshape(6, 5, 3)).save(build.folder / "coco.png")
    content = {
        "images": [{"id": n, "file_name": "coco.png"} for n in range(count + 1)],
        "categories": [{"id": n, "name": str(n)} for n in range(count + 1)],
        "annotations": [
            {"image_id": n, "category_id": n, "bbox": box}
            for n in range(count + 1)
            for box in ([0, 0, 5, 6], [0, 0, 1, 1])
        ],
    }
    (path := build.folder / f"coco{count}.json").write_text(json.dumps(content))
    dataset = ds.CocoDataset(build.folder, path, decode=True, num_parallel_workers=build.workers)
    dataset = dataset.map(ds.vision.RandomCropWithBBox(4), ["image", "bbox", "category_id"])
    dataset = dataset.map(lambda ids: np.int64(ids[0, 0]), "category_id")
    return dataset.project(["category_id", "image"]).rename(["category_id", "image"], ["x", build.name()])


def tokens(build, count):
    """Through the text and general transforms."""
    name, text, transforms = build.name(), ds.text, ds.transforms
    data = {"x": np.arange(count + 1), name: [" ".join("abc"[: number % 3 + 1]) for number in range(count + 1)]}
    operations = [
        text.WhitespaceTokenizer(),
        text.AddToken("c"),
        text.Lookup(text.Vocab.from_list(["a", "b", "c"])),
        transforms.RandomChoice([transforms.Fill(1), transforms.Slice(slice(1, None))]),
        transforms.PadEnd([4], 0),
    ]
    return ds.NumpySlicesDataset(data, shuffle=False).map(operations, name, num_parallel_workers=build.workers)


def packed_rows(dataset, build, length, **arguments):
    dataset = dataset.pack(length, "x", **arguments)
    return dataset.rename(["position_ids", "segment_ids"], [build.name(), build.name()])


def cut(tokens, length):
    return [(tokens[at : at + length] + [0] * length)[:length] for at in range(0, len(tokens), length)]


def documents(build, count, **arguments):
    """Document n is n % 7 + 1 times n."""
    data = {"x": [np.full(number % 7 + 1, number) for number in range(count + 1)]}
    return ds.NumpySlicesDataset(data, num_parallel_workers=build.workers, **arguments)


def planned_pack(build, count):
    tokens = [number for number in range(count + 1) for _ in range(number % 7 + 1)]
    return Case(packed_rows(documents(build, count, shuffle=False), build, 5), cut(tokens, 5))


def planned_mix(build, count):
    """Best fit puts these documents into one row each, as no two of them fit together."""
    parts = [ds.NumpySlicesDataset({"x": np.full((size, 3), size)}) for size in (count + 1, 2)]
    parts = [each.pack(5, "x", method="best_fit", window=4).project("x") for each in parts]
    return Case(ds.mix(parts, [3, 1], on_exhausted="continue"), [[0] * 5] * (count + 3), False)


def upto(count):
    return list(range(count))


def second_half(rows):
    return (rows * 2)[-(-len(rows) // 2) :][: -(-len(rows) // 2)]


SOURCES = {
    "indexable": lambda b, n: Case(python(b, Indexable(n), shuffle=False), upto(n)),
    "indexable, shuffled": lambda b, n: Case(python(b, Indexable(n)), upto(n), False),
    "indexable, sharded": lambda b, n: Case(python(b, Indexable(n), num_shards=2, shard_id=0), upto(n)[::2], False),
    "own sampler": lambda b, n: Case(python(b, Indexable(n), sampler=Reshuffler(n)), upto(n), False),
    "generator": lambda b, n: Case(python(b, generator(n)), upto(n)),
    "generator, dealt": lambda b, n: Case(python(b, generator(n), num_shards=3, shard_id=1), upto(n)[1::3]),
    "generator, padded": lambda b, n: Case(padded_shard(python(b, generator(n))), (upto(n) * 3)[2::3][: -(-n // 3)]),
    "generator, local": lambda b, n: Case(python(b, generator(n), python_multiprocessing=False), upto(n)),
    "slices": lambda b, n: Case(slices(b, n, shuffle=False), upto(n + 1)),
    "slices, drawn": lambda b, n: Case(slices(b, 9, sampler=ds.RandomSampler(True, n + 1)), upto(n + 1), False),
    "slices, weighted": lambda b, n: Case(
        slices(b, 2, sampler=ds.WeightedRandomSampler([1, 0, 2], n + 1)), upto(n + 1), False
    ),
    "slices, chained": lambda b, n: Case(slices(b, n, sampler=chained(n)), upto(n + 1)[::2], False),
    "images": lambda b, n: Case(images(b, ds.PKSampler(n // 3 + 1, shuffle=True)), upto(n // 3 * 3 + 3), False),
    "coco": lambda b, n: Case(coco(b, n), upto(n + 1), False),
    "tokens": lambda b, n: Case(tokens(b, n), upto(n + 1)),
    "pack, planned": planned_pack,
    "pack, planned and mixed": planned_mix,
    "csv": lambda b, n: Case(csv_files(b, n, shuffle=False), upto(n + 1)),
    "csv, shuffled": lambda b, n: Case(csv_files(b, n), upto(n + 1), False),
    "csv, shard": lambda b, n: Case(csv_files(b, n, shuffle=False, num_shards=2, shard_id=1), second_half(upto(n + 1))),
    "json lines": lambda b, n: Case(json_lines(b, n, shuffle=False), upto(n + 1)),
    "tar, shuffled": lambda b, n: Case(tar_shard(b, n), upto(n + 1), False),
    "mindrecord": lambda b, n: Case(mind_files(b, n, shuffle=False), upto(n + 1)),
    "mindrecord, files": lambda b, n: Case(mind_files(b, n, shuffle=ds.Shuffle.FILES), upto(n + 1), False),
    "parquet": lambda b, n: Case(parquet_files(b, n, shuffle=False), upto(n + 1)),
    "parquet, blocks": lambda b, n: Case(parquet_files(b, n, shuffle=ds.Shuffle.BLOCKS), upto(n + 1), False),
    "arrow": lambda b, n: Case(arrow_file(b, n, shuffle=False), upto(n + 1)),
    "arrow, rows": lambda b, n: Case(arrow_file(b, n, shuffle=ds.Shuffle.ROWS), upto(n + 1), False),
    "csv, blocks": lambda b, n: Case(csv_files(b, n, shuffle=ds.Shuffle.BLOCKS), upto(n + 1), False),
    "slices, rows": lambda b, n: Case(slices(b, n, shuffle=ds.Shuffle.ROWS), upto(n + 1), False),
    "csv, rows": lambda b, n: Case(csv_files(b, n, shuffle=ds.Shuffle.ROWS), upto(n + 1), False),
    "tar, rows, index": lambda b, n: Case(
        tar_shard(b, n, shuffle=ds.Shuffle.ROWS, index=b.folder / "index"), upto(n + 1), False
    ),
    "csv, shard, index": lambda b, n: Case(
        csv_files(b, n, shuffle=False, num_shards=2, shard_id=1, index=b.folder / "index"), second_half(upto(n + 1))
    ),
    "json lines, references": lambda b, n: Case(json_lines(b, n, pad=3000), upto(n + 1), False),
    "text": lambda b, n: Case(text_file(b, n, shuffle=False, num_samples=50), upto(n + 1)[:50]),
}


def noisy(x):
    """Draws from both generators, a varying number of times."""
    return x, np.sum(np.random.random(random.randrange(3))) + random.random()


def extra(case, build, function, **arguments):
    arguments = {"num_parallel_workers": build.workers} | arguments
    return case._replace(dataset=case.dataset.map(function, "x", ["x", build.name()], **arguments))


def plus(case, build, amount):
    dataset = case.dataset.map([lambda x: x + amount, np.asarray], "x", num_parallel_workers=build.workers)
    return case._replace(dataset=dataset, model=case.model and [np.add(x, amount).tolist() for x in case.model])


def keep(case, build, modulus):
    dataset = case.dataset.filter(lambda x: x.sum() % (modulus + 1) > 0, "x", build.workers)
    model = [x for x in case.model if np.sum(x) % (modulus + 1)] if case.known else None
    return case._replace(dataset=dataset, model=model)


def batch(case, build, size, drop):
    drop = drop or case.ragged
    dataset = case.dataset.batch(1 if case.ragged else size, drop)
    size = dataset.get_batch_size()
    model = case.model and [case.model[at : at + size] for at in range(0, len(case.model) - drop * (size - 1), size)]
    return case._replace(dataset=dataset, model=model, ragged=case.ragged or not drop)


def zipped(case, build, count):
    other = SOURCES[sorted(SOURCES)[count % len(SOURCES)]](build, count * 9)
    dataset = case.dataset.zip(other.dataset.rename("x", build.name()))
    return case._replace(dataset=dataset, model=case.model and case.model[: len(other.model)])


def rearranged(case, dataset, change):
    return case._replace(dataset=dataset, model=case.model and change(case.model))


def endless(case, count):
    return rearranged(case, case.dataset.repeat().take(count), lambda rows: (rows * count)[:count])


def rebatched(case, make, sizes):
    """A step that makes batches whose sizes cycle through `sizes`, or by a rule of its own."""
    if case.ragged:
        return case
    model, rest = [], case.model if sizes else None
    for size in itertools.cycle(sizes or [0]):
        if not rest:
            break
        model, rest = [*model, rest[:size]], rest[size:]
    return Case(make(case.dataset), None if rest is None else model, case.known and rest is not None, True)


def uneven(dataset, build):
    """With a column of 1 to 4 values."""
    name = build.name()
    return dataset.map(lambda x: (x, np.arange(x.sum() % 4 + 1)), "x", ["x", name]), name


def padded(case, build, size):
    def make(dataset):
        dataset, name = uneven(dataset, build)
        return dataset.padded_batch(size, pad_info={name: (None, -1)})

    return rebatched(case, make, [size])


def bucketed(case, build, size):
    def make(dataset):
        dataset, name = uneven(dataset, build)
        return dataset.bucket_batch_by_length(name, [2, 4], [size, 2, 3], lambda ids: len(ids) + random.randrange(2))

    return rebatched(case, make, None)


def budgeted(case, build, size):
    def make(dataset):
        dataset, name = uneven(dataset, build)
        return dataset.batch_by_tokens(size + 4, name, max_rows=3, sort_window=None if size % 2 else size + 2)

    return rebatched(case, make, None)


def packed(case, build, length, **arguments):
    """Each row becomes a document of 0 to 3 times its sum."""
    dataset = case.dataset.project("x").map(lambda x: np.full(x.sum() % 4, x.sum()), num_parallel_workers=build.workers)
    known = case.known and not arguments
    tokens = [int(np.sum(x)) for x in case.model for _ in range(np.sum(x) % 4)] if known else None
    return Case(packed_rows(dataset, build, length, **arguments), tokens and cut(tokens, length), known)


def mixed(case, rule, count):
    """With its own first rows, at half the weight."""
    dataset = ds.mix([case.dataset, case.dataset.take(count)], [2, 1], on_exhausted=rule)
    if case.model is None:
        return case._replace(dataset=dataset)
    long, short = len(case.model), min(len(case.model), count)
    end = min(long, 2 * short) if rule == "stop" else max(long, 2 * short)
    size = long + short if rule == "continue" else end + -(-end // 2)
    return Case(dataset, (case.model * 3)[:size], False, case.ragged)


def multiplied(case, build):
    """Each row 0 to 2 times, without its other columns."""
    dataset = case.dataset.project("x").map(
        lambda x: np.repeat(x[None], x.sum() % 3, 0), num_parallel_workers=build.workers
    )
    model = [x for x in case.model for _ in range(np.sum(x) % 3)] if case.known else None
    return case._replace(dataset=dataset.unbatch(), model=model)


def cached(case, folder=None):
    return case._replace(dataset=case.dataset.cache(folder))


def permuted(case, folder):
    if "shard" in case.dataset.explain():
        return case
    return case._replace(dataset=case.dataset.cache(folder).shuffle(ds.Shuffle.ROWS), known=False)


def per_batch(case, build, size):
    def tag(rows, info):
        return rows, [(info.get_epoch_num(), info.get_batch_num(), random.random()) for _ in rows]

    arguments = {"per_batch_map": tag, "input_columns": "x", "output_columns": ["x", build.name()]}
    return rebatched(case, lambda dataset: dataset.batch(size, num_parallel_workers=build.workers, **arguments), [size])


def part(case, randomize):
    if len(case.model or []) < 2:
        return case
    dataset = case.dataset
    if any(word in dataset.explain() for word in ("shard", "Distributed")):
        return case
    first = len(case.model) // 2
    dataset = dataset.split([first, len(case.model) - first], randomize)[1]
    return Case(dataset, case.model[first:], case.known and not randomize, case.ragged)


def shard(case, build, k):
    ranks, rank, tail = k // 3 + 1, k // 3 - k % 2 * (k > 2), ["pad", "drop", "keep"][k % 3]

    def dealt(rows):
        size = len(rows) + {"pad": -len(rows) % ranks, "drop": -(len(rows) % ranks), "keep": 0}[tail]
        return (rows * ranks)[rank:size:ranks]

    return rearranged(case, ds.Dataset(case.dataset._node).shard(ranks, rank, tail), dealt)


STEPS = {
    "shard": shard,
    "padded batch": padded,
    "buckets": bucketed,
    "token budget": lambda c, b, k: budgeted(c, b, k | 1),
    "token budget, sorted": lambda c, b, k: budgeted(c, b, 2 * k),
    "pack": packed,
    "pack, best fit": lambda c, b, k: packed(c, b, k, method="best_fit", window=None if k % 2 else k + 1),
    "mix, stop": lambda c, b, k: mixed(c, "stop", k),
    "mix, continue": lambda c, b, k: mixed(c, "continue", k),
    "mix, restart": lambda c, b, k: mixed(c, "restart", k),
    "cache": lambda c, b, k: cached(c),
    "cache in a folder": lambda c, b, k: cached(c, b.folder / "cache"),
    "cache, shuffled": lambda c, b, k: STEPS["shuffle"](cached(c, b.folder / "cache"), b, k),
    "unbatch": lambda c, b, k: multiplied(c, b),
    "cache, permuted": lambda c, b, k: permuted(c, b.folder / "cache" if k % 2 else None),
    "per-batch map": per_batch,
    "varying batch": lambda c, b, k: rebatched(
        c, lambda d: d.batch(lambda info: [k, 1][info.get_batch_num() % 2]), [k, 1]
    ),
    "concat": lambda c, b, k: rearranged(c, c.dataset + c.dataset.skip(k), lambda rows: rows + rows[k:]),
    "split": lambda c, b, k: part(c, k % 2 == 0),
    "map": plus,
    "random map": lambda c, b, k: extra(c, b, noisy),
    "one-worker map": lambda c, b, k: extra(c, b, noisy, num_parallel_workers=1),
    "local map": lambda c, b, k: extra(c, b, noisy, python_multiprocessing=False),
    "filter": keep,
    "random filter": lambda c, b, k: Case(
        c.dataset.filter(lambda x: random.random() < 0.8, "x"), None, False, c.ragged
    ),
    "batch": lambda c, b, k: batch(c, b, k, False),
    "whole batches": lambda c, b, k: batch(c, b, k, True),
    "shuffle": lambda c, b, k: c._replace(dataset=c.dataset.shuffle(k * k + 1), known=False),
    "repeat": lambda c, b, k: rearranged(c, c.dataset.repeat(k % 3 + 1), lambda rows: rows * (k % 3 + 1)),
    "repeat, take": lambda c, b, k: endless(c, k * 7),
    "skip": lambda c, b, k: rearranged(c, c.dataset.skip(k), lambda rows: rows[k:]),
    "take": lambda c, b, k: rearranged(c, c.dataset.take(k * 5), lambda rows: rows[: k * 5]),
    "zip": zipped,
    "project": lambda c, b, k: c._replace(dataset=c.dataset.project(c.dataset.get_col_names()[:k])),
}


def recipes(most_rows):
    source = st.tuples(st.sampled_from(sorted(SOURCES)), st.integers(0, 12) | st.integers(most_rows // 2, most_rows))
    return st.tuples(
        source, st.lists(st.tuples(st.sampled_from(sorted(STEPS)), st.integers(1, 9)), min_size=1, max_size=6)
    )


def build(recipe, folder, workers):
    """A fresh pipeline, with fresh user objects."""
    (source, count), steps = recipe
    how = Build(folder, workers, itertools.count())
    case = SOURCES[source](how, count)
    for step, amount in steps:
        case = STEPS[step](case, how, amount)
    return case
