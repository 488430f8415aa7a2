"""ParquetDataset, with pyarrow's own whole-table reader as the oracle."""

import datetime
import os
import warnings
import weakref
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from resuming import EPOCHS, check_resume
from support import debug_mode, exact, output_of, rows, until_fault, values

import streamlib as ds
from streamlib._data import columns as forms
from streamlib._sources.files import interleave
from streamlib._sources.parquet import dataset as parquet
from streamlib._sources.parquet import footer as parquet_file
from streamlib._sources.parquet import leaves as parquet_columns


@pytest.fixture
def write(tmp_path):
    def write(columns, name="t", **options):
        try:
            pq.write_table(pa.table(columns), path := tmp_path / f"{name}.parquet", **options)
        except pa.ArrowNotImplementedError as error:
            pytest.skip(f"pyarrow {pa.__version__} cannot write this file: {error}")
        return path

    return write


@pytest.fixture
def small_sizes(shrink):
    """So that a hundred rows make many tasks, parts and windows."""
    shrink(UNIT_BYTES=1, PART_ROWS=4, WINDOW_BYTES=600)


def plain(path, *arguments, **options):
    return ds.ParquetDataset(path, *arguments, shuffle=False, **options)


def listed(dataset):
    with debug_mode():
        return [[cell.tolist() for cell in row] for row in rows(dataset)]


def faults(dataset):
    """The first column under SKIP, and the warnings."""
    ds.config.set_error_samples_mode(ds.config.ErrorSamplesMode.SKIP)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        with debug_mode():
            got = [row[0].tolist() for row in rows(dataset)]
    return got, [str(each.message) for each in said]


DAY, MOMENT = datetime.date(1969, 3, 4), datetime.datetime(2031, 5, 6, 7, 8, 9, 123000)
TYPES = [
    *[(pa.type_for_alias(name), [1, 0, 100], name) for name in ("int8", "int32", "uint16", "uint64", "float32")],
    (pa.int64(), [-(2**63), 2**63 - 1], "int64"),
    (pa.bool_(), [True, False, False] * 3, "bool"),
    *[(kind, ["é", "", "a\0b"], "U") for kind in (pa.string(), pa.large_string(), pa.string_view())],
    *[(kind, [b"\xff\0", b"", b"a"], "O") for kind in (pa.binary(), pa.large_binary(), pa.binary_view())],
    (pa.binary(2), [b"a\0", b"\0\0"], "O"),
    (pa.dictionary(pa.int8(), pa.string()), ["b", "a", "b"], "U"),
    (pa.timestamp("ms"), [MOMENT], "datetime64[ms]"),
    (pa.date32(), [DAY], "datetime64[D]"),
    (pa.duration("us"), [datetime.timedelta(seconds=-3)], "timedelta64[us]"),
    (pa.decimal128(38, 0), [-(2**63), 7, -1], "int64"),
    (pa.list_(pa.int32()), [[1, 2], [], [3]], "int32"),
    (pa.large_list(pa.bool_()), [[], [True, False]], "bool"),
    (pa.list_(pa.float32(), 2), [[1, 2], [3, 4]], "float32"),
    (pa.list_(pa.list_(pa.int8(), 2)), [[[1, 2], [3, 4]], [], [[5, 6]]], "int8"),
    (pa.list_(pa.list_(pa.int8(), 1), 2), [[[1], [2]], [[3], [4]]], "int8"),
    (pa.list_(pa.list_(pa.int8())), [[[1, 2], [3, 4]], [], [[5, 6, 7]], [[], []]], "int8"),
    (pa.list_(pa.list_(pa.int8()), 2), [[[1, 2], [3, 4]], [[5], [6]]], "int8"),
    (pa.list_(pa.string()), [["a", "éé"], [], [""]], "U"),
    (pa.list_(pa.dictionary(pa.int32(), pa.string())), [["a", "b"], [], ["c"]], "U"),
    (pa.list_(pa.binary()), [[b"a\0", b""], []], "O"),
]


@pytest.mark.parametrize(("kind", "cells", "dtype"), TYPES, ids=lambda value: str(value)[:30])
def test_each_type_arrives_whole_and_writable(write, kind, cells, dtype):
    path = write({"x": pa.array(cells * 11, kind)}, row_group_size=7)
    with debug_mode():
        got = [cell for (cell,) in rows(plain(path))]
    assert [cell.tolist() for cell in got] == cells * 11
    assert all(dtype in (str(cell.dtype), cell.dtype.kind) and cell.flags.writeable for cell in got)


@pytest.mark.parametrize(("kind", "cells", "dtype"), TYPES, ids=lambda value: str(value)[:30])
def test_arrow_may_hand_over_slices(kind, cells, dtype):
    (leaf,) = parquet_columns.leaves(pa.schema([("x", kind)]))
    array, bad = pa.array([None] * 3 + cells * 11 + [None], kind)[2:-2], {}
    column = parquet_columns.convert(leaf, array, None, bad)
    assert [cell.tolist() for cell in forms.cells(column[1:])] == (cells * 11)[:-1] and list(bad) == [0]


def test_types_that_are_converted(write):
    tensors = np.arange(12, dtype=np.int16).reshape(2, 2, 3)
    columns = {
        "price": pa.array([Decimal("0.1"), Decimal("-1234567.891234567891")], pa.decimal128(38, 18)),
        "time": pa.array([datetime.time(0, 0, 2), datetime.time(1)], pa.time32("ms")),
        "zoned": pa.array([0, 1000], pa.timestamp("ms", "Asia/Tokyo")),
        "half": np.array([0.5, -2], np.float16),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(tensors),
    }
    ((price, time, zoned, half, tensor),) = rows(plain(write(columns)).batch(2))
    assert price.tolist() == [0.1, -1234567.891234567891]
    assert time.tolist() == [datetime.timedelta(seconds=2), datetime.timedelta(hours=1)]
    assert zoned.astype(str).tolist() == ["1970-01-01T00:00:00.000", "1970-01-01T00:00:01.000"]
    assert (exact(half), exact(tensor)) == (exact(columns["half"]), exact(tensors))
    far = [datetime.datetime(9999, 12, 31)]
    assert listed(plain(write({"x": far}, use_deprecated_int96_timestamps=True, store_schema=False))) == [far]


def test_structs_have_dotted_names_and_only_chosen_columns_are_read(write):
    objects = pa.list_(pa.struct([("id", pa.int64()), ("box", pa.list_(pa.float64()))]))  # an older pyarrow sorts keys
    path = write(
        {
            "tags": pa.array([[("a", 1)], []], pa.map_(pa.string(), pa.int8())),
            "image": [{"bytes": b"\0", "path": None}, {"bytes": b"b", "path": "b.png"}],
            "objects": pa.array([[{"id": 1, "box": [1.0, 2.0]}, {"id": 2, "box": [3.0, 4.0]}], []], objects),
            "a.b": [5, 6],
        },
        compression="none",
    )
    chunk, data = pq.read_metadata(path).row_group(0).column(3), bytearray(path.read_bytes())
    assert chunk.path_in_schema == "image.path"
    data[chunk.dictionary_page_offset : chunk.dictionary_page_offset + 9] = b"\xff" * 9
    path.write_bytes(data)
    dataset = plain(path, ["a.b", "objects", "image.bytes"])
    assert dataset.get_col_names() == ["a.b", "objects.id", "objects.box", "image.bytes"]
    assert listed(dataset) == [[5, [1, 2], [[1, 2], [3, 4]], b"\0"], [6, [], [], b"b"]]
    assert "t.parquet', row 0" in str(until_fault(plain(path, ["image"]))[1])


def test_refusals_name_the_column(write):
    tags = pa.array([[([1], 1)]], pa.map_(pa.list_(pa.int8()), pa.int8()))
    path = write({"n": np.uint8([1]), "tags": tags, "s": [{"a": "x"}], "f": np.float32([1])})
    for columns, words in [
        (None, "'tags'.*type map"),
        (["s.b"], r"failed to find column name 's\.b'.*'s\.a'"),
        (["s", "s.a"], r"'s\.a' twice"),
    ]:
        with pytest.raises(ds.PipelineError, match=words):
            plain(path, columns)
    for name, fill in [("n", -1), ("n", 0.5), ("n", "0"), ("n", [1]), ("n", np.nan), ("s.a", 0), ("f", 1e60)]:
        with pytest.raises(ValueError, match=f"does not fit column '{name}'"):
            plain(path, ["n", "s", "f"], fill_nulls={name: fill})
    with pytest.raises(RuntimeError, match="fill_nulls: column 'f' does not exist"):
        plain(path, ["n"], fill_nulls={"f": 0})
    with pytest.raises(TypeError, match="fill_nulls must be a dict"):
        plain(path, ["n"], fill_nulls=0)


NULLS = [
    (pa.int16(), 3, None, -1, -1),
    (pa.float32(), 3, None, np.inf, np.inf),
    (pa.bool_(), False, None, True, True),
    (pa.string(), "a", None, "é?", "é?"),
    (pa.dictionary(pa.int8(), pa.string()), "a", None, "", ""),
    (pa.binary(2), b"ab", None, b"", b""),
    (pa.date32(), DAY, None, np.datetime64("NaT", "D"), None),
    (pa.decimal128(9, 0), 3, None, 9, 9),
    (pa.list_(pa.int8()), [1], None, 9, []),
    (pa.list_(pa.int8()), [1], [2, None], 9, [2, 9]),
    (pa.list_(pa.int8(), 2), [1, 2], None, 9, [9, 9]),
    (pa.list_(pa.list_(pa.string())), [["a"]], [["b"], [None]], "?", [["b"], ["?"]]),
]


@pytest.mark.parametrize(("kind", "good", "bad", "fill", "filled"), NULLS, ids=lambda value: str(value)[:30])
def test_a_null_is_a_bad_row_unless_it_is_filled(write, kind, good, bad, fill, filled):
    path = write({"n": range(30), "x": pa.array([good] * 21 + [bad] + [good] * 8, kind)}, row_group_size=9)
    assert [x for _, x in listed(plain(path, fill_nulls={"x": fill}))] == [good] * 21 + [filled] + [good] * 8
    got, (warning,) = faults(plain(path))
    assert got == [*range(21), *range(22, 30)] and "t.parquet', row 21: column 'x' holds a null" in warning


def test_a_null_struct_makes_its_fields_null(write):
    kind = pa.struct([pa.field("a", pa.int8(), nullable=False), ("b", pa.list_(pa.int8()))])
    path = write({"s": pa.array([{"a": 1, "b": [2]}, None], kind)})
    assert listed(plain(path, fill_nulls={"s.a": 7, "s.b": 7})) == [[1, [2]], [7, []]]
    assert faults(plain(path, ["s.a"]))[0] == [1] and faults(plain(path, ["s.b"]))[0] == [[2]]


def test_other_bad_rows(write):
    columns = {
        "n": range(5),
        "text": pa.array([b"a", b"\xff", b"", b"", b""]).view(pa.string()),
        "id": pa.array([0, 0, 2**63, 0, 0], pa.decimal128(38, 0)),
        "tags": pa.array([[], [], [], [("a", 1), ("b", 2), ("a", 3)], []], pa.map_(pa.string(), pa.int8())),
        "words": pa.array([[b"a"], [b"b", b"\xc3"], [], [], []]).view(pa.list_(pa.string())),
    }
    got, said = faults(plain(write(columns)))
    assert got == [0, 4]
    reasons = [
        "row 1: column 'text' is not valid UTF-8",
        "row 2: column 'id' holds a whole",
        "row 3: column 'tags' holds a map with the key 'a' twice",
    ]
    assert all(reason in warning for reason, warning in zip(reasons, said, strict=True))


@pytest.mark.filterwarnings("ignore::streamlib.PipelineWarning")
def test_bad_rows_under_each_mode(write, small_sizes):
    path = write({"x": [None if n % 10 in (3, 4) else n for n in range(40)]}, row_group_size=7)
    got, error = until_fault(plain(path))
    assert got == [0, 1, 2] and "row 3: column 'x'" in str(error) and "fill_nulls={'x': ...}" in str(error)
    good = [n for n in range(40) if n % 10 not in (3, 4)]
    ds.config.set_error_samples_mode(ds.config.ErrorSamplesMode.SKIP)
    assert values(plain(path).map(lambda x: x + 1)) == [n + 1 for n in good]
    assert sorted(values(ds.ParquetDataset(path, shuffle=ds.Shuffle.BLOCKS))) == good
    ds.config.set_error_samples_mode(ds.config.ErrorSamplesMode.REPLACE)
    assert values(plain(path)) == [n if n in good else n // 10 * 10 + 2 for n in range(40)]
    assert len(values(ds.ParquetDataset(path, shuffle=ds.Shuffle.BLOCKS))) == 40


def test_files_must_agree_on_the_chosen_columns(write):
    first = write({"x": [1], "s": ["a"]}, "a")
    reordered = write({"more": [0.5], "s": pa.array(["b"]).dictionary_encode(), "x": [2]}, "b")
    assert listed(plain([first, reordered], ["x", "s"])) == [[1, "a"], [2, "b"]]
    for other, columns, words in [
        (reordered, None, r"'more' is float64 in file .*b\.parquet', but missing in file .*a\.parquet"),
        (write({"x": np.float32([1]), "s": ["a"]}, "c"), None, "'x' is float32 in .* but int64"),
        (write({"x": [[1]]}, "d"), ["x"], r"'x' is int64\[\] in"),
        (write({"x": [1]}, "e"), None, "'s' is string in .* but missing"),
    ]:
        with pytest.raises(ds.PipelineError, match=words):
            plain([first, other], columns)


@pytest.mark.parametrize("shuffle", [False, True, ds.Shuffle.BLOCKS])
def test_empty_files_and_row_groups(tmp_path, write, shuffle):
    table = pa.table({"x": [0, 1, 2]})
    with pq.ParquetWriter(path := tmp_path / "gaps.parquet", table.schema) as writer:
        for part in (table[:0], table[:2], table[:0], table[:0], table[2:], table[:0]):
            writer.write_table(part)
    assert pq.read_metadata(path).num_row_groups == 6
    guessed = write({"x": pa.array([], pa.null())}, "guessed")
    assert sorted(values(ds.ParquetDataset([guessed, path, guessed], shuffle=shuffle))) == [0, 1, 2]
    empty = ds.ParquetDataset(write(table[:0]), shuffle=shuffle)
    assert (values(empty), len(empty), empty.get_col_names()) == ([], 0, ["x"])


def test_a_file_without_its_footer_is_refused_at_the_call(write):
    data = (path := write({"x": range(9)})).read_bytes()
    for content in (b"", b"x,y\n1,2\n" * 9, data[:-1], data[:-40] + b"\xff" * 32 + data[-8:]):
        path.write_bytes(content)
        with pytest.raises(ds.PipelineError, match=r"t\.parquet' as Parquet"):
            plain(path)


@pytest.mark.parametrize("mode", ["RETURN", "SKIP"])
def test_a_page_that_fails_its_checksum_is_an_error_after_the_pages_before_it(write, mode):
    options = {"compression": "none", "use_dictionary": False, "data_page_size": 1, "write_batch_size": 100}
    path = write({"x": np.arange(3000)}, write_page_checksum=True, row_group_size=1000, **options)
    data = bytearray(path.read_bytes())
    data[data.index(np.array([1250, 1251]).tobytes())] ^= 1
    path.write_bytes(data)
    ds.config.set_error_samples_mode(ds.config.ErrorSamplesMode[mode])
    got, error = until_fault(plain(path))
    assert got == list(range(1200)) and "t.parquet', row 1200" in str(error) and "checksum" in str(error)


def test_damage_anywhere_gives_the_right_rows_or_a_pipeline_error(write):
    columns = {"x": range(40), "s": [f"s{n % 7}" for n in range(40)], "l": [[n] * (n % 3) for n in range(40)]}
    path = write(columns, write_page_checksum=True, row_group_size=25)
    data, good, refused = path.read_bytes(), listed(plain(path)), 0
    pages = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    for at in range(4, pages, 9):
        path.write_bytes(data[:at] + bytes([data[at] ^ 0x55]) + data[at + 1 :])
        try:
            assert listed(plain(path)) == good, at
        except ds.PipelineError:
            refused += 1
    assert refused > pages // 18


def test_a_file_that_changes_or_vanishes_is_an_error(write):
    dataset = plain([write({"x": [0]}, "a"), write({"x": [1]}, "b")])
    with debug_mode():
        changed, gone = dataset.create_tuple_iterator(), dataset.create_tuple_iterator()
    path = write({"x": [1, 2]}, "b")
    with pytest.raises(ds.PipelineError, match="has changed since"):
        rows(dataset)
    got, error = until_fault(changed)
    assert got == [0] and "has changed since" in str(error)
    path.unlink()
    assert "b.parquet" in str(until_fault(gone)[1])


def several(write):
    parts = np.split(np.arange(50), [21, 21, 35])
    return [
        write({"x": x, "ids": pa.array([[n] * (n % 3) for n in x], pa.list_(pa.int32()))}, f"p{at}", row_group_size=9)
        for at, x in enumerate(parts)
    ]


def test_shuffles_shards_and_samples_are_those_of_a_text_file(tmp_path, write, small_sizes):
    files = several(write)
    for path in files:
        path.with_suffix(".txt").write_text("".join(f"{x}\n" for x in pq.read_table(path)["x"].to_pylist()))
    ds.config.set_seed(3)
    ds.config.set_debug_mode(True)
    for options in [
        {"shuffle": ds.Shuffle.FILES},
        {"shuffle": True, "num_samples": 33},
        {"shuffle": False, "num_shards": 3, "shard_id": 2},
        {"shuffle": ds.Shuffle.GLOBAL, "num_shards": 4, "shard_id": 1},
    ]:
        dataset, text = ds.ParquetDataset(files, **options), ds.TextFileDataset(tmp_path / "*.txt", **options)
        assert values(dataset.repeat(3)) == list(map(int, values(text.repeat(3)))) and len(dataset) == len(text)


@pytest.mark.slow_except("True")
@pytest.mark.parametrize("shuffle", [False, True, ds.Shuffle.BLOCKS])
def test_same_bytes_everywhere(write, shuffle):
    files = [write({"x": np.arange(150_000), "y": np.ones(150_000, bool)}, row_group_size=70_000)] * 2
    ds.config.set_seed(0)

    def run(workers):
        return exact(rows(ds.ParquetDataset(files, None, None, workers, shuffle).batch(9999)))

    with debug_mode():
        expected = run(None)
    assert run(1) == run(2) == run(4) == expected
    if shuffle is ds.Shuffle.BLOCKS:
        ds.config.set_multiprocessing_start_method("spawn")
        assert run(2) == expected


@pytest.mark.slow
@pytest.mark.parametrize("shuffle", [False, True, ds.Shuffle.BLOCKS])
def test_resume(write, small_sizes, shuffle):
    files = several(write)
    ds.config.set_seed(1)

    def make(workers):
        dataset = ds.ParquetDataset(files, None, None, workers, shuffle).shard(2, 1)
        dataset = dataset.map(lambda x: x + np.random.random(), "x").padded_batch(2, pad_info={})
        return dataset.create_tuple_iterator(num_epochs=EPOCHS)

    check_resume(make, every_step=True)


@pytest.mark.slow
@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize("shard", [0, 2])
def test_neighbouring_row_groups_are_read_as_one_and_still_resume(write, debug, shard):
    group, count = 140_000, 1_400_000  # a row group is just over 1 MiB, so each is a task
    files = [write({"x": np.arange(count) + n * count}, str(n), row_group_size=group) for n in range(2)]
    ds.config.set_debug_mode(debug)
    dataset = ds.ParquetDataset(files, shuffle=False).shard(3, shard).batch(99_999)
    each = -(-2 * count // 3)
    expected = np.arange(shard * each, (shard + 1) * each) % (2 * count)  # the last shard goes on from the start
    with dataset.create_tuple_iterator(num_epochs=1, output_numpy=True) as iterator:
        before = [next(iterator)[0] for _ in range(6)]
        state = iterator.state_dict()
        assert np.array_equal(np.concatenate([*before, *[x for (x,) in iterator]]), expected)
    with dataset.create_tuple_iterator(num_epochs=1, output_numpy=True) as iterator:
        iterator.load_state_dict(state)
        assert np.array_equal(np.concatenate([x for (x,) in iterator]), expected[6 * 99_999 :])


def test_a_state_is_refused_with_other_columns_or_fills(write):
    path = write({"x": [1], "y": [2]})
    with debug_mode():
        state = plain(path).create_tuple_iterator().state_dict()
        for other in (plain(path, ["x"]), plain(path, fill_nulls={"x": 0})):
            with pytest.raises(ValueError, match="another pipeline"):
                other.create_tuple_iterator().load_state_dict(state)


def test_the_maps_after_one_row_group_spread_over_their_own_pool(write):
    assert len(set(values(plain(write({"x": range(40)})).map(lambda _: os.getpid(), num_parallel_workers=3)))) == 3


def test_a_large_row_group_is_streamed_even_if_a_dictionary_hides_its_size(write):
    text = pa.DictionaryArray.from_arrays(np.zeros(3000, np.int32), ["x" * 100_000])
    path = write({"text": text}, store_schema=False)
    before, most = arrow_bytes(), 0
    with debug_mode():
        for _ in plain(path).take(200).create_tuple_iterator():
            most = max(most, arrow_bytes() - before)
    assert 0 < most < 8 * parquet.PART_BYTES


def arrow_bytes():
    return pa.system_memory_pool().bytes_allocated()


@pytest.mark.slow
def test_arrow_is_loaded_by_the_call_and_not_before(tmp_path, write):
    program = """
        source = ds.ParquetDataset
        print("pyarrow" in sys.modules)
        dataset = source("t.parquet")
        print("pyarrow.parquet" in sys.modules, len(dataset))
    """
    write({"x": [1, 2]})
    assert output_of(tmp_path, program).split() == ["False", "True", "2"]


def test_small_batches_of_numbers_need_no_second_ring(tmp_path):
    pq.write_table(pa.table({"x": np.arange(9), "note": list("abcdefghi")}), tmp_path / "a.parquet")

    def has_producer(columns, rows):
        return "producer" in ds.ParquetDataset(tmp_path / "a.parquet", columns, shuffle=False).batch(rows).explain()

    assert not has_producer(["x"], 256)
    assert has_producer(["x"], 100_000) and has_producer(["x", "note"], 256)


def test_a_shuffle_of_many_files_does_not_hold_all_their_footers(write, monkeypatch, shrink):
    shrink(UNIT_BYTES=1, PART_ROWS=4, WINDOW_BYTES=600)
    monkeypatch.setattr(parquet, "_KEPT_FOOTER_BYTES", 0)
    monkeypatch.setattr(interleave, "bundles", lambda units, *_: [parquet.pieces.whole(units.rows)])
    alive, counts = weakref.WeakSet(), []

    class Watched(parquet_file.Footer):
        pass

    class Tag:
        pass

    def read(path, of=parquet_file.Footer.of):
        footer = Watched(*of(path))
        footer.tag = Tag()
        alive.add(footer.tag)
        counts.append(len(alive))
        return footer

    monkeypatch.setattr(parquet, "_footer", read)
    paths = [write({"x": range(12 * file, 12 * file + 12)}, str(file)) for file in range(20)]
    assert sorted(x for (x,) in listed(ds.ParquetDataset(paths, shuffle=ds.Shuffle.BLOCKS))) == list(range(240))
    assert len(counts) >= 40 and max(counts) <= 3


def test_a_partitioned_table_is_named_by_the_pattern_that_the_error_suggests(tmp_path):
    pq.write_to_dataset(pa.table({"x": [0, 1, 2], "year": [1, 1, 2]}), tmp_path, partition_cols=["year"])
    for name in (tmp_path, tmp_path / "*"):
        with pytest.raises(ValueError, match=r"'/\*\*/\*\.parquet' goes into subfolders"):
            plain(name)
    assert listed(plain(tmp_path / "**/*.parquet")) == [[0], [1], [2]]


def test_a_file_whose_name_is_not_utf8_is_read(tmp_path):
    with open(path := tmp_path / os.fsdecode(b"caf\xe9.parquet"), "wb") as file:
        pq.write_table(pa.table({"x": [1, 2]}), file)
    assert [int(x) for (x,) in ds.ParquetDataset(path, shuffle=False)] == [1, 2]
