"""Sequences, fills and warnings of TFRecordDataset, with each decoder. The protobuf library writes the records."""

# ruff: noqa: F811

import random
import warnings

import numpy as np
import pytest
from support import debug_mode
from tfrecords import decoder, example, framed, read, sized, write  # noqa: F401

import streamlib as ds


def schema_of(dtype, shape=None):
    schema = ds.Schema()
    schema.add_column("x", dtype, shape)
    return schema


def python(value):
    return list(map(python, value)) if isinstance(value, list) else None if value is None else value.tolist()


def column(*arguments, **options):
    rows, error = read(*arguments, **options)
    assert error is None
    return [row["x"] for row in rows]


def said(*arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert read(*arguments, **options)[1] is None
    return [str(each.message) for each in caught]


@pytest.mark.slow_except("plain-8", "kernels-11")
@pytest.mark.parametrize("seed", range(12))
def test_random_records_give_what_was_written(tmp_path, decoder, seed):
    draw = random.Random(seed)
    values = {"i": [-1, 0, 2**40], "f": [0.5, -2.0], "b": [b"", b"a\0", b"\xff"]}
    gaps, names = draw.choice([0, 0.1, 0.9]), ["i", "f", "b", "is", "fs", "bs"]

    def feature(name):
        size = {"i": draw.randint(0, 2), "f": draw.choice([2, 2, 2, 1]), "b": 1}[name[0]]
        return None if draw.random() < gaps else draw.choices(values[name[0]], k=size)

    def expected(name, value):
        return value and (list(value[0]) if name[0] == "b" else value)

    payloads, wanted = [], []
    for _ in range(60):
        features = {name: feature(name) for name in names[:3] if draw.random() >= gaps}
        steps = {
            name: [feature(name) for _ in range(draw.randint(0, 3))] for name in names[3:] if draw.random() >= gaps
        }
        payloads.append(example(steps, **features))
        wanted.append(
            {name: expected(name, features.get(name)) for name in names[:3]}
            | {name: steps.get(name) and [expected(name, step) for step in steps[name]] for name in names[3:]}
        )
    path = write(tmp_path / "a.tf", *payloads)
    for chosen in (names, names[:3]):
        rows, error = read(path, None, chosen, fill_nulls=dict.fromkeys(chosen) if gaps else None)
        assert error is None
        assert [[python(row[name]) for name in chosen] for row in rows] == [
            [r[name] for name in chosen] for r in wanted
        ]


def test_even_steps_are_one_array_whatever_the_neighbours(tmp_path, decoder):
    payloads = [example({"x": steps}) for steps in ([], [[1, 2], [3, 4]], [[1], [2, 3]], [[5, 6]])]
    for count in (2, 4):
        empty, even, *rest = column(write(tmp_path / "a.tf", *payloads[:count]), None, ["x"])
        assert (empty.shape, empty.dtype, even.shape, even.flags.writeable) == ((0, 0), np.int64, (2, 2), True)
    assert [step.shape for step in rest[0]] == [(1,), (2,)]
    dataset = ds.TFRecordDataset(write(tmp_path / "b.tf", *payloads[1:3]), None, ["x"], shuffle=False)
    ((padded,),) = dataset.padded_batch(2, pad_info={"x": (None, 0)})
    assert padded.tolist() == [[[1, 2], [3, 4]], [[1, 0], [2, 3]]]


@pytest.mark.parametrize(
    ("schema", "steps", "value"),
    [
        (("int8",), [[1], [2]], [[1], [2]]),
        (("int8", [-1]), [[1], [2]], [1, 2]),
        (("float32", [-1, 2, 1]), [[1, 2]], [[[1], [2]]]),
        (("int8", [2, -1]), [[1], [2, 3]], [[1], [2, 3]]),
        (("string", [-1]), [[b"a"], [b"bc"]], ["a", "bc"]),
        (("uint8", [-1, 2]), [[b"ab"]], [[97, 98]]),
    ],
)
def test_a_schemas_first_axis_counts_the_steps(tmp_path, decoder, schema, steps, value):
    (got,) = column(write(tmp_path / "a.tf", example({"x": steps})), schema_of(*schema))
    assert python(got) == value and str(got[0].dtype).startswith(schema[0].replace("string", "<U"))


@pytest.mark.parametrize(
    ("schema", "bad", "phrase"),
    [
        (("int8", [-1]), example({"x": [[1], [1, 2]]}), "does not fit the shape [-1], whose first size counts"),
        (("int8", [2, 1]), example({"x": [[1]]}), "does not fit the shape [2, 1]"),
        (("int8",), example({"x": [[1], [300]]}), "holds 300"),
        (None, example({"x": [[1], None]}), "a step of sequence 'x' holds no list"),
        (None, example({"x": [[1], [0.5]]}), "are a FloatList and an Int64List"),
        (None, example({"x": [[0.5]]}), "is a FloatList, but the first record"),
        (None, example(x=[1]), "is a sequence in some records and a feature in others"),
        (None, example({"y": []}), "among the record's features ['y']"),
        (None, sized(2, b"\xff"), "cannot be read as a tf.train.SequenceExample"),
    ],
)
def test_a_bad_sequence_is_an_error_after_the_rows_before_it(tmp_path, decoder, schema, bad, phrase):
    good = example({"x": [[1], [2]]})
    rows, error = read(write(tmp_path / "a.tf", *[good] * 9, bad, good), schema and schema_of(*schema), ["x"])
    assert len(rows) == 9 and f"offset {9 * len(framed(good))}: " in error and phrase in error


@pytest.mark.parametrize(
    ("schema", "good", "fill", "filled"),
    [
        (None, [0.5], [0], [0.0]),
        (None, [1], [7, 8], [7, 8]),
        (None, [1], 7, [7]),
        (None, [1, 2], 7, []),
        (("uint8",), [1], 7, [7]),
        (("string",), [b"a"], "?", ["?"]),
        (None, [b"a"], b"no", [110, 111]),
        (("int8", []), [1], -1, -1),
        (("int8", [2]), [1, 2], -1, [-1, -1]),
        (("int8", [-1, 2]), [1, 2], [3, 4], [[3, 4]]),
        (("string", []), [b"a"], "é", "é"),
        (("string",), [b"a"], ["b", "c"], ["b", "c"]),
    ],
)
def test_a_fill_stands_for_a_feature_that_is_absent_or_has_no_list(tmp_path, decoder, schema, good, fill, filled):
    path = write(tmp_path / "a.tf", example(n=[1]), example(x=good), example(x=None), example(x=good))
    first, own, second, _ = column(path, schema and schema_of(*schema), ["x"], fill_nulls={"x": fill})
    assert first.tolist() == second.tolist() == filled and first.dtype == own.dtype and first.ndim == own.ndim
    assert first.flags.writeable and not np.shares_memory(first, second)


def test_fills_of_sequences(tmp_path, decoder):
    path = write(tmp_path / "a.tf", example(n=[1]), example({"x": [[1], None]}))
    assert python(column(path, schema_of("int8", [-1]), fill_nulls={"x": 7})) == [[], [1, 7]]
    assert python(column(path, None, ["x"], fill_nulls={"x": 7})) == [[], [[1], []]]
    rows, error = read(path, None, ["x"], fill_nulls={"x": [[7]]})
    assert python(rows[0]["x"]) == [[7]] and "Give it one value" in error


def test_a_bad_record_among_filled_ones_keeps_its_place(tmp_path, decoder):
    payloads = [example(x=[1]), example(n=[1]), example(n=[1]), example(x=[0.5])]
    for schema in (None, schema_of("int8")):
        rows, error = read(write(tmp_path / "a.tf", *payloads), schema, ["x"], fill_nulls={"x": None})
        assert len(rows) == 3 and f"offset {len(framed(*payloads[:3]))}: " in error


def test_a_feature_beyond_the_sample_has_its_own_type_or_the_fills(tmp_path, decoder):
    path = write(tmp_path / "a.tf", *[example(n=[1])] * 1001, example(n=[1], x=[0.5]))
    assert python(column(path, None, ["x"], fill_nulls={"x": None})[-2:]) == [None, [0.5]]
    assert python(column(path, None, ["x"], fill_nulls={"x": [1.0]})[-2:]) == [[1], [0.5]]
    assert [x.dtype for x in column(path, None, ["x"], fill_nulls={"x": []})[-2:]] == [np.float32] * 2


def test_fills_are_checked_at_the_call_and_part_of_a_state(tmp_path):
    path = write(tmp_path / "a.tf", example(x=[1]))
    for schema, fill in [(None, 0.5), (None, "a"), (None, b"a"), (("int8",), [300]), (("int8", [1]), [1, 2])]:
        with pytest.raises(ValueError, match="does not fit column 'x'"):
            ds.TFRecordDataset(path, schema and schema_of(*schema), fill_nulls={"x": fill})
    with pytest.raises(RuntimeError, match="'typo' does not exist"):
        ds.TFRecordDataset(path, fill_nulls={"typo": 0})
    with debug_mode():
        state = ds.TFRecordDataset(path).create_tuple_iterator().state_dict()
        with pytest.raises(ValueError, match="another pipeline"):
            ds.TFRecordDataset(path, fill_nulls={"x": None}).create_tuple_iterator().load_state_dict(state)


def test_what_is_left_out_is_named_once_with_its_place(tmp_path, decoder):
    good = example(x=[1])
    path = write(tmp_path / "a.tf", *[good] * 5, *[example(x=[1], late=[2])] * 20, example({"frames": [[1]]}, x=[1]))
    late, frames = said(path)
    assert f"a.tf', offset {5 * len(framed(good))}: the feature 'late' is left out" in late
    assert "the sequence 'frames' is left out" in frames and "columns_list" in frames
    assert said(path, None, ["x"]) == said(path, schema_of("int64")) == []
    assert said(path, fill_nulls={"late": None, "frames": None}) == []
    assert said(write(tmp_path / "b.tf", good + sized(2), good + sized(2, b"\xff"))) == []
    assert len(said(write(tmp_path / "c.tf", *(example(x=[1], **{f"n{n}": [1]} if n else {}) for n in range(99))))) == 5
    assert "a feature has the same name" in said(write(tmp_path / "e.tf", example({"x": [[2]]}, x=[1])))[0]
    assert "Name its sequences in columns_list: ['x']" in read(write(tmp_path / "d.tf", example({"x": []})))[1]


def test_a_whole_number_that_a_float_rounds_gets_a_warning(tmp_path, decoder):
    exact = example(x=[2**24, 2**40, -(2**63)])
    path = write(tmp_path / "a.tf", exact, example(x=[1700000001]), example(x=[1700000003]))
    (message,) = said(path, schema_of("float32"))
    assert f"offset {len(framed(exact))}: feature 'x' holds 1700000001, which float32 rounds to 1700000000" in message
    assert said(path, schema_of("float64")) == []
    assert len(said(write(tmp_path / "b.tf", example({"x": [[1], [2**63 - 1]]})), schema_of("float64"))) == 1
