"""Nested, uneven and missing values, against a model in plain Python."""

import dataclasses
import os
import random
from collections import OrderedDict, UserDict, namedtuple
from copy import deepcopy
from itertools import islice

import numpy as np
import pytest

import streamlib as ds
from streamlib._data.collect import Collector, RowForm
from streamlib._data.columns import Records, cells, join, pack, unpack
from streamlib._data.freezing import freeze
from streamlib.workers import wire

EFFORT = int(os.environ.get("STREAMLIB_TEST_EFFORT", 1))

Pair = namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True, slots=True)
class Sample:
    first: object
    second: object


class Opaque:
    def __init__(self, content):
        self.content = content


def described(value):
    """All that a user can tell about a value, in a form that `==` compares."""
    if isinstance(value, np.ndarray):
        assert value.flags.writeable and value.flags.aligned
        if value.dtype.hasobject:
            return "objects", value.shape, [described(item) for item in value.flat]
        return "array", value.dtype.str.rstrip("0123456789" * (value.dtype.kind == "U")), value.shape, value.tolist()
    if isinstance(value, dict):
        return type(value).__name__, [(key, described(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value).__name__, [described(item) for item in value]
    if isinstance(value, Sample):
        return "Sample", described(value.first), described(value.second)
    return ("Opaque", described(value.content)) if isinstance(value, Opaque) else (type(value).__name__, value)


def read(dataset):
    return [row[0] for row in dataset.create_tuple_iterator(num_epochs=1, output_numpy=True)]


def of(values, **arguments):
    return ds.GeneratorDataset([(value,) for value in values], "x", shuffle=False, **arguments)


def array(rng, shape, dtype):
    return (np.arange(np.prod(shape, dtype=int)).reshape(shape) + rng.randrange(50)).astype(dtype)


def leaf_maker(rng):
    dtype = rng.choice(["u1", "i8", "f4"])
    return rng.choice(
        [
            lambda: rng.randrange(-9, 9),
            lambda: rng.choice([1, 2.5]),
            lambda: np.float32(rng.random()),
            lambda: rng.choice(["", "a", "größer"]),
            lambda: array(rng, (2, 3), dtype),
            lambda: array(rng, (50, 50), "f4"),
            lambda: array(rng, (rng.randrange(1, 4), 2), dtype),
            lambda: array(rng, (rng.randrange(1, 4), rng.randrange(1, 3)), dtype),
            lambda: [rng.randrange(99) for _ in range(rng.randrange(1, 4))],
        ]
    )


def record_maker(rng, depth):
    """Makes records of one structure, whose fields may be uneven or null."""

    def field():
        make = record_maker(rng, depth - 1) if depth and rng.random() < 0.4 else leaf_maker(rng)
        return (lambda: None if rng.random() < 0.15 else make()) if rng.random() < 0.25 else make

    a, b = field(), field()
    return rng.choice(
        [lambda: {"a": a(), "b.c": b()}, lambda: Pair(a(), b()), lambda: Sample(a(), b()), lambda: ({"k": a()}, b())]
    )


def anything(rng, depth):
    """Rows that have no structure in common, and leaves that cannot be batched."""
    if depth and rng.random() < 0.6:
        items = [anything(rng, depth - 1) for _ in range(rng.randrange(3))]
        return rng.choice([items, tuple(items), dict(enumerate(items)), OrderedDict(a=items), Opaque(items)])
    odd = [None, True, 2**70, b"\0a\0", 1j, np.datetime64(3, "s"), np.zeros((0, 2)), np.asfortranarray(np.eye(40))]
    return rng.choice(odd) if rng.random() < 0.5 else leaf_maker(rng)()


def batch_of(rows, pad):
    """The model. With `pad`, uneven arrays are filled up with that, and otherwise come as lists."""
    first = next((row for row in rows if row is not None), None)
    is_record = isinstance(first, dict | tuple | Sample)
    if any(row is None for row in rows):
        if not is_record and {type(row) for row in rows} >= {int, float}:
            return [None if row is None else float(row) for row in rows]
        return [np.array(r) if isinstance(r, list) else r.item() if isinstance(r, np.generic) else r for r in rows]
    if isinstance(first, dict):
        return {key: batch_of([row[key] for row in rows], pad) for key in first}
    if isinstance(first, Sample):
        return Sample(batch_of([row.first for row in rows], pad), batch_of([row.second for row in rows], pad))
    if is_record:
        fields = [batch_of(list(field), pad) for field in zip(*rows, strict=True)]
        return Pair(*fields) if isinstance(first, Pair) else tuple(fields)
    shapes = [np.shape(row) for row in rows]
    if len(set(shapes)) == 1:
        return np.array(rows)
    if pad is None:
        return list(map(np.array, rows))
    widest = np.max(shapes, 0)
    return np.array([np.pad(row, [(0, n) for n in widest - np.shape(row)], constant_values=pad) for row in rows])


@pytest.mark.slow_except("0", "1", "2", "3", "4", "5")
@pytest.mark.parametrize("seed", range(24 * EFFORT))
def test_random_trees_through_shuffle_cache_batch_and_resume(seed, tmp_path):
    rng = random.Random(seed)
    make, size, pad = record_maker(rng, 2), rng.randrange(1, 6), rng.choice([None, 7])
    rows, workers = [make() for _ in range(rng.randrange(1, 40))], seed % 4
    ds.config.set_seed(seed)
    ds.config.set_debug_mode(not workers)
    ds.config.set_num_parallel_workers(workers or 1)
    first_cache, second_cache, buffer = rng.random() < 0.5, rng.random() < 0.5, rng.choice([2, 5, 50])

    def ordered(dataset):
        dataset = dataset.map(lambda x: (x,))
        return (dataset.cache(tmp_path) if first_cache else dataset).shuffle(buffer)

    def build():
        dataset = ordered(of(rows, num_parallel_workers=None))
        dataset = dataset.batch(size, ragged=True) if pad is None else dataset.batch(size, pad_info={"x": (None, pad)})
        return dataset.cache(tmp_path) if second_cache else dataset

    order = [int(n) for n in read(ordered(of(range(len(rows)), num_parallel_workers=None)))]
    assert list(map(described, read(ordered(of(rows))))) == [described(rows[n]) for n in order]
    expected = [described(batch_of([rows[n] for n in order[at : at + size]], pad)) for at in range(0, len(rows), size)]
    stop = rng.randrange(len(expected))
    with build().create_tuple_iterator(output_numpy=True) as iterator:
        before = [described(next(iterator)[0]) for _ in range(stop)]
        state = iterator.state_dict()
        assert before + [described(batch) for (batch,) in iterator] == expected
    with build().create_tuple_iterator(output_numpy=True) as iterator:
        iterator.load_state_dict(state)
        assert [described(batch) for (batch,) in iterator] == expected[stop:]


@pytest.mark.parametrize("seed", range(8 * EFFORT))
def test_any_value_in_a_dict_arrives_as_it_was(seed):
    rng = random.Random(seed)
    rows = [{"n": n, "value": anything(rng, 3)} for n in range(60)]
    ds.config.set_debug_mode(seed % 2 == 0)
    dataset = of(rows, num_parallel_workers=2).filter(lambda x: True).shuffle(9).cache().shuffle(20)
    for _ in range(2):
        assert [described(row) for row in sorted(read(dataset), key=lambda row: row["n"])] == list(map(described, rows))


@pytest.mark.parametrize("seed", range(40 * EFFORT))
def test_a_column_may_be_cut_joined_and_packed_anywhere(seed):
    rng = random.Random(seed)
    make = record_maker(rng, 2) if seed % 2 else lambda: rng.choice([[anything(rng, 1)], [], None])
    rows = [make() for _ in range(12)]
    cut, chosen = rng.randrange(1, 12), np.array(rng.choices(range(12), k=7))
    column = unpack(pack(join([freeze(rows[:cut], exact=True), freeze(rows[cut:], exact=True)])))
    assert list(map(described, cells(column[2:][1:6]))) == list(map(described, rows[3:8]))
    assert list(map(described, cells(column[chosen]))) == [described(rows[n]) for n in chosen]


@pytest.mark.parametrize(
    "wrap", [lambda a: {"k": (a, None)}, lambda a: [a, a[:1]], lambda a: Sample(a, 1), Opaque, lambda a: [{"k": a}]]
)
@pytest.mark.parametrize("large", [np.ones((300, 300)), np.ones((600, 300))[::2], np.arange(9**5).astype("M8[s]")])
def test_no_large_array_is_in_a_header_or_a_pickle(wrap, large):
    large.flags.writeable = False
    (arrived,) = read(of([{"x": wrap(large)}]))
    assert described(arrived["x"]) == described(deepcopy(wrap(large)))
    for message in (pack(freeze([wrap(large)])), wrap(large)):
        assert len(wire.encode(message, lambda _: (0, 0))) < 4000


def test_like_dicts_are_one_array_for_each_field():
    column = freeze([{"image": np.zeros((2, 2)), "label": n} for n in range(3)])
    assert isinstance(column, Records) and column.parts[0].shape == (3, 2, 2)


def test_a_source_may_refill_its_dict_and_its_arrays():
    def refilling():
        row = {"large": np.zeros(5000), "list": [np.zeros(5000), [0]], "object": Opaque(np.zeros(5000))}
        for n in range(40):
            row["large"][:] = row["list"][0][:] = row["list"][1][0] = row["object"].content[:] = n
            yield row

    rows = read(ds.GeneratorDataset(refilling, "x"))
    assert [(r["large"][9], r["list"][0][9], r["list"][1][0], r["object"].content[9]) for r in rows] == [
        (n,) * 4 for n in range(40)
    ]


@pytest.mark.parametrize("size", [8, 128, 5000])
@pytest.mark.parametrize("odd", [None, 1, 150, 299])
def test_like_rows_survive_a_refill_and_one_that_is_unlike_them(size, odd):
    buffer = np.zeros(size + 1)

    def row(n):
        buffer[:] = np.arange(size + 1) + n
        return {"ids": buffer[: size + (n == odd)]}

    rows = read(ds.NumpySlicesDataset({"x": np.arange(300)}, shuffle=False).map(row))
    assert [each["ids"].tolist() for each in rows] == [list(range(n, n + size + (n == odd))) for n in range(300)]


@pytest.mark.parametrize("odd", [None, 255, 256, 257, 512, 999])
def test_vectors_keep_their_rows_across_the_windows_of_a_block(odd):
    def row(n):
        return np.arange(3) + n, np.full(2 + (n == odd), n, np.float32)

    collector, arguments = Collector(RowForm(2, (tuple,), ""), 1000), zip(range(1000), strict=True)
    for count in 1, 100, 155, 1, 600, 143:
        collector.fill(row, islice(arguments, count))
    found = zip(*map(cells, collector.columns()), strict=True)
    assert [(a.tolist(), b.tolist()) for a, b in found] == [(a.tolist(), b.tolist()) for a, b in map(row, range(1000))]


@pytest.mark.parametrize(
    "odd",
    [
        np.arange(8)[::2],
        np.arange(4)[::-1],
        np.arange(4, dtype=">i8"),
        np.arange(4.0),
        np.arange(4).reshape(4, 1),
        np.arange(4).reshape(1, 4),
        np.arange(1),
        np.array(4),
        np.frombuffer(bytes(range(33)), np.int64, offset=1),
        np.arange(4).astype("M8[s]"),
        np.arange(4, dtype=np.float16),
        np.zeros(0, np.int64),
    ],
    ids=lambda odd: f"{odd.dtype}{odd.shape}{odd.strides}",
)
def test_an_array_of_another_layout_among_like_ones_stays_what_it_is(odd):
    for values in ([np.arange(4) + n for n in range(20)] + [odd, np.arange(4)], [odd] * 20 + [np.arange(4)]):
        collector = Collector(RowForm(2, (tuple,), ""), len(values))
        collector.fill(lambda n, value: (n, value), enumerate(values))
        numbers, arrays = collector.columns()
        assert numbers.tolist() == list(range(len(values)))
        assert list(map(described, cells(arrays))) == [described(value.copy()) for value in values]


@pytest.mark.parametrize("number", [True, 3, -0.0, 2j, 2**70, np.True_, np.uint64(2**63), np.float16(0.1)], ids=repr)
@pytest.mark.parametrize("odd", [False, 2**63, -(2**63) - 1, 0.5, np.int64(1), None], ids=repr)
def test_a_number_of_another_kind_among_like_ones_stays_what_it_is(number, odd):
    for values in ([number] * 20, [number] * 20 + [odd, number]):
        collector = Collector(RowForm(1, (), ""), len(values))
        collector.fill(lambda value: {"n": value}, zip(values))
        assert [repr(row["n"]) for row in cells(collector.columns()[0])] == list(map(repr, values))


@pytest.mark.parametrize("width", [4, 2000])
def test_slices_of_a_mapped_file_arrive_as_plain_arrays(width, tmp_path):
    np.arange(300 + width).tofile(tmp_path / "tokens")
    tokens = np.memmap(tmp_path / "tokens", np.int64, "r")
    windows = [tokens[n : n + width - (n == 250)] for n in range(300)]
    rows = read(ds.GeneratorDataset(windows, "x", shuffle=False))
    assert all(type(row) is np.ndarray and np.array_equal(row, each) for row, each in zip(rows, windows, strict=True))


def test_a_row_that_is_drawn_twice_is_two_copies():
    rows = [{"a": np.zeros((1, 1)), "b": Opaque(np.zeros(500))}, {"a": np.zeros((2, 2)), "b": Opaque(np.zeros(500))}]
    ds.config.set_debug_mode(True)
    first, second = read(ds.NumpySlicesDataset({"x": rows}, sampler=[0, 0]))
    first["a"] += 1
    first["b"].content += 1
    assert not second["a"].any() and not second["b"].content.any() and not rows[0]["a"].any()


def test_a_value_that_holds_itself_or_is_very_deep_travels_whole():
    loop, deep = {"n": 1}, 5
    loop["children"] = (loop, loop)
    for _ in range(100):
        deep = {"k": deep}
    got, other = read(of([loop, deep]))
    assert got["children"][1] is got and other == deep


def test_a_local_class_is_batched_across_workers_and_not_initialised_again():
    @dataclasses.dataclass
    class Local:
        value: int

        def __post_init__(self):
            self.value += 1

    dataset = ds.NumpySlicesDataset(list(range(8)), shuffle=False).map(lambda n: Local(int(n)), num_parallel_workers=3)
    (batch,) = read(dataset.filter(lambda _: True).batch(8))
    assert batch.value.tolist() == list(range(1, 9))


@pytest.mark.parametrize(
    ("value", "arrives"),
    [
        ([1, 2.5], np.array([1, 2.5])),
        ((3, 4), np.array([3, 4])),
        (["a", "bc"], np.array(["a", "bc"])),
        ([2**60, 0.5], np.array([2**60, 0.5])),
        ([1, None], np.array([1, None])),
        ([{"a": 1}], np.array([{"a": 1}])),
        ([0, 4, "CITY"], [0, 4, "CITY"]),
        ([[0, "a"], [1, "b"]], [[0, "a"], [1, "b"]]),
        (["a", b"b"], ["a", b"b"]),
        ([2**60 + 1, float("inf")], [2**60 + 1, float("inf")]),
        ([2**63 + 1, -1], [2**63 + 1, -1]),
        ([np.array([2**60 + 1]), np.array([0.5])], [np.array([2**60 + 1]), np.array([0.5])]),
        (("a", 1), ("a", 1)),
        ([[1], [2, 3]], [[1], [2, 3]]),
        (Pair(1, 2), Pair(1, 2)),
        (None, None),
    ],
)
def test_a_list_is_an_array_unless_that_changes_a_value(value, arrives):
    ds.config.set_debug_mode(True)
    assert described(read(of([value]))[0]) == described(arrives)


def test_a_column_of_numbers_is_not_rounded():
    assert [x.item() for x in read(ds.NumpySlicesDataset([2**60 + 1, 0.5], shuffle=False))] == [2**60 + 1, 0.5]
    with pytest.raises(ds.PipelineError, match=r"field 'x\.n'.*int64 and float64"):
        read(of([{"n": 2**60 + 1}, {"n": 0.5}]).batch(2))


def test_a_bare_none_is_a_slip_unless_one_went_in():
    for operations in (print, [abs, print]):
        with pytest.raises(ds.PipelineError, match=r"`return` missing.*\(None,\)"):
            read(of([1]).map(operations))
    assert read(of([None, None]).map(lambda x: x).map([lambda x: x, lambda x: x])) == [None, None]
    assert read((of([None]) + of(["a"])).batch(2)) == [[None, "a"]]


def test_uneven_shapes_name_the_field_and_the_way_out():
    rows = [{"target": {"boxes": np.ones((n, 4))}} for n in (1, 1, 1, 2)]
    with pytest.raises(ds.PipelineError, match=r"row 3.*field 'x\.target\.boxes'.*\(1, 4\) and \(2, 4\).*ragged=True"):
        read(of(rows).batch(2))
    assert [type(x["target"]["boxes"]) for x in read(of(rows).batch(2, ragged=True))] == [np.ndarray, list]
    assert [type(x["target"]["boxes"]) for x in read(of(rows).batch(2, ragged="x.target.boxes"))] == [list, list]
    for wrong in ({"ragged": ["x.target.box"]}, {"pad_info": {"x.target.box": None}}):
        with pytest.raises(ds.PipelineError, match=r"no field 'x\.target\.box'.*x\.target\.boxes"):
            read(of(rows).batch(2, **wrong))
    with pytest.raises(RuntimeError, match=r"'y\.boxes' does not exist"):
        of(rows).batch(2, ragged=["y.boxes"])


def test_crops_of_several_sizes_are_batched_crop_by_crop():
    rows = [[np.full((4, 4), n), np.full((2, 2), n)] for n in range(3)]
    assert [crops.shape for crops in read(of(rows).batch(3))[0]] == [(3, 4, 4), (3, 2, 2)]
    assert described(read(of(rows).batch(3, ragged=True))[0]) == described(rows)
    with pytest.raises(ds.PipelineError, match="ragged=True"):
        read(of([rows[0], [*rows[1], np.ones(1)]]).batch(2))


PADDING_STEPS = {
    "padded_batch": lambda dataset, pads: dataset.padded_batch(3, pad_info=pads),
    "buckets": lambda dataset, pads: dataset.bucket_batch_by_length("x.ids", [9], [3, 3], pad_info=pads),
    "tokens": lambda dataset, pads: dataset.batch_by_tokens(99, "x.ids", pad_info=pads),
}


@pytest.mark.parametrize("kind", [dict, UserDict])
@pytest.mark.parametrize("step", PADDING_STEPS)
def test_every_padding_step_reaches_into_any_mapping(step, kind):
    rows = [
        kind(ids=[1], spans=[[1, 2.5], [3]], name="a"),
        kind(ids=[2, 3], spans=[], name="b"),
        kind(ids=[4], spans=[[4]], name="c"),
    ]
    (batch,) = read(PADDING_STEPS[step](of(rows), {"x.ids": ([3], -1), "x.spans": (None, 0)}))
    assert {key: value.tolist() for key, value in batch.items()} == {
        "ids": [[1, -1, -1], [2, 3, -1], [4, -1, -1]],
        "spans": [[[1, 2.5], [3, 0]], [[0, 0], [0, 0]], [[4, 0], [0, 0]]],
        "name": ["a", "b", "c"],
    }
    assert read(PADDING_STEPS[step](of(rows), {}))[0]["ids"].tolist() == [[1, 0], [2, 3], [4, 0]]


def test_a_map_that_returns_a_dict_fills_several_columns():
    for first in ([], [abs]):
        dataset = of(range(20)).map([*first, lambda n: {"a": n + 1, "b": [n, n], "c": 0}], "x", ["b", "a"])
        assert [(b.tolist(), int(a)) for b, a in dataset] == [([n, n], n + 1) for n in range(20)]
    with pytest.raises(ds.PipelineError, match=r"row 15.*the dict has no 'a'"):
        list(of(range(20)).map(lambda n: {"a" if n < 15 else "c": n, "b": n}, "x", ["b", "a"]))


def test_arrays_inside_a_tree_answer_as_tensors():
    ((row,),) = of([Pair([np.ones(1), np.ones(2)], Sample(np.ones(1), 3))])
    assert row.left[1].asnumpy().shape == (2,) and row.right.first.asnumpy().shape == (1,)


@pytest.mark.parametrize(("name", "fill"), [("cat", "-"), (b"cat", b"-")])
def test_a_batch_of_only_empty_lists_is_padded_with_text(name, fill):
    source = ds.GeneratorDataset([{"names": names} for names in ([], [], [name], [])], "x", shuffle=False)
    batches = [x["names"].tolist() for (x,) in source.padded_batch(2, pad_info={"x.names": ([2], fill)})]
    assert batches == [[[fill, fill], [fill, fill]], [[name, fill], [fill, fill]]]
