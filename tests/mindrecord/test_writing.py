"""FileWriter, FileReader and Dataset.save, against the plain reader."""

import gc
import os
import signal
import sqlite3
from contextlib import closing
from glob import glob

import numpy as np
import pytest
from mindrecords import header_of, random_rows, random_schema, read_plain, write_plain, write_with
from support import debug_mode, exact, numbers, output_of, started

import streamlib as ds
from streamlib.mindrecord import FileReader, FileWriter

SCHEMA = {"n": {"type": "int32"}}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def numbered(numbers):
    return [{"n": n} for n in numbers]


def stored(name):
    return [row["n"] for row in FileReader(name).get_next()]


def started_writer(*arguments, schema=SCHEMA):
    writer = FileWriter(*arguments)
    writer.set_header_size(1 << 14)
    writer.set_page_size(1 << 15)
    writer.add_schema(schema)
    return writer


@pytest.mark.slow_except("0")
@pytest.mark.parametrize("part", range(4))
def test_random_sets_are_written_exactly(part):
    for seed in range(10 if part else 3):
        chance = np.random.default_rng([part, seed])
        given = random_rows(chance, schema := random_schema(chance), 30, longest=int(chance.choice([9, 200])))
        write_with(FileWriter("a", overwrite=True), schema, given, calls=seed + 1)
        assert exact(read_plain("a")) == exact(list(FileReader("a").get_next())) == exact(given)
        assert FileReader("a").schema() == schema
    assert sorted(os.listdir()) == ["a", "a.db"]


def test_the_database_points_at_each_record_over_many_pages():
    schema = {"data": {"type": "bytes"}, "n": {"type": "int64"}, "t": {"type": "string"}}
    sizes = np.random.default_rng(0).integers(0, 15_000, (30, 2)).tolist()
    given = [{"data": bytes([n]) * a, "n": n, "t": "t" * b} for n, (a, b) in enumerate(sizes)]
    writer = started_writer("a", schema=schema)
    writer.add_index(["n"])
    writer.write_raw_data(given)
    writer.commit()
    assert read_plain("a") == given
    with closing(sqlite3.connect("a.db")) as database, open("a", "rb") as file:
        assert database.execute("SELECT * FROM SHARD_NAME").fetchall() == [("a",)]
        table, data = database.execute("SELECT * FROM INDEXES").fetchall(), file.read()
    pages = header_of("a")["page"]
    for n, (row, raw_page, raw_at, raw_end, group, page, at, end, inc, value) in enumerate(table):
        raw, blob = (data[(1 << 14) + (number << 15) :] for number in (raw_page, page))
        assert (row, inc, value, group) == (n, 0, n, pages[page]["page_type_id"])
        assert blob[at + 8 : end] == given[n]["data"] and raw[raw_at + 8 : raw_end].endswith(given[n]["t"].encode())
    assert len(table) == 30 and len(pages) > 10


def test_the_index_leaves_out_what_mindspore_could_not_take_from_it():
    schema = {name: {"type": "float32"} for name in ("2nd", "A", "a", "inc", "nan", "z")}
    write_with(FileWriter("a"), schema, [dict.fromkeys(schema, 1.0) | {"nan": np.nan}])
    assert [entry["index_field"] for entry in header_of("a")["index_fields"]] == ["A", "z"]


def test_each_call_is_cut_into_runs_and_the_files_stay_even():
    with started_writer("x", 3) as writer:
        for part in (range(7), [7], [], [8, 9]):
            writer.write_raw_data(numbered(part))
    assert [stored([f"x{n}"]) for n in range(3)] == [[0, 1, 2, 8], [3, 4, 7], [5, 6, 9]]
    write_with(FileWriter("y", 11), SCHEMA, [])
    assert header_of("y10")["shard_addresses"][:2] == ["y00", "y01"] and stored("y03") == []


def test_a_reader_goes_on_where_it_stopped():
    schema = SCHEMA | {"data": {"type": "bytes"}}
    reader = FileReader(write_plain("a", schema, [{"n": n, "data": b"\0"} for n in range(3)]), columns=["data"])
    assert (next(reader.get_next()), reader.len(), len(list(reader.get_next()))) == ({"data": b"\0"}, 3, 2)
    (reader := FileReader("a")).close()
    assert list(reader.get_next()) == []


@pytest.mark.parametrize(
    ("field", "value", "phrase"),
    [
        ({"type": "int32"}, 2**31, "2147483648, which does not fit int32"),
        ({"type": "int64"}, -(2**63) - 1, "does not fit int64"),
        ({"type": "int32"}, True, "got the bool True"),
        ({"type": "int32"}, np.int64(1), "got the int64"),
        ({"type": "int32"}, np.int32([1]), r"int32 of shape \[1\]"),
        ({"type": "float32"}, 1, "Pass a Python float"),
        ({"type": "float32"}, 1e39, "does not fit float32"),
        ({"type": "string"}, b"a", "got the bytes"),
        ({"type": "string"}, "\ud800", "UTF-8"),
        ({"type": "string"}, "a\0", "ends in NUL"),
        ({"type": "bytes"}, None, "got the NoneType"),
        ({"type": "bytes"}, bytes(1 << 15), "takes 32,776 bytes, but a page has 32,768"),
        ({"type": "int32", "shape": [-1]}, [1], r"Pass np.array\(value, np.int32\)"),
        ({"type": "int32", "shape": [-1]}, np.int64([1]), "int64 of shape"),
        ({"type": "int32", "shape": [-1, 2]}, np.int32([1]), r"is int32 of shape \[-1, 2\]"),
        ({"type": "float64", "shape": [2]}, np.ma.masked_all(2), "got the MaskedArray"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) and value.isprintable() else "",
)
def test_a_value_that_does_not_fit_raises(field, value, phrase):
    with pytest.raises(ValueError, match=f"row 0 of .*{phrase}"), started_writer("a", schema={"v": field}) as writer:
        writer.write_raw_data([{"v": value}])
    assert os.listdir() == []


def test_after_a_bad_row_the_writer_goes_on_without_its_call():
    with started_writer("a") as writer:
        writer.write_raw_data([{"n": np.int32(1), "extra": object()}])
        with pytest.raises(ValueError, match=r"row 2 of .*lacks the field 'n', and has \['m'\]"):
            writer.write_raw_data(given := [{"n": 2}, {"m": 3}])
        writer.write_raw_data(numbered([4]))
    assert (stored("a"), len(given)) == ([1, 4], 2)


@pytest.mark.parametrize(
    ("call", "error", "phrase"),
    [
        (lambda: FileWriter("a", 1001), ValueError, "shard_num"),
        (lambda: FileWriter("a/"), ValueError, "is a folder"),
        (lambda: FileWriter("a").commit(), RuntimeError, "Call add_schema first"),
        (lambda: FileWriter("a").set_page_size(2**15 + 1), ValueError, "multiple of 4"),
        (lambda: FileWriter("a").add_schema({}), ValueError, "no fields"),
        (lambda: FileWriter("a").add_schema({"a b": {"type": "int32"}}), ValueError, "only ASCII letters"),
        (lambda: FileWriter("a").add_schema({"a": {"type": "bytes", "shape": [1]}}), ValueError, "only numbers"),
        (lambda: FileWriter("a").add_schema({"a": {"type": "int32", "shape": [-1, -1]}}), ValueError, "one may be -1"),
        (lambda: FileWriter("a").add_schema({"a": {"type": "int32", "shape": []}}), ValueError, "Leave the shape out"),
        (lambda: started_writer("a").add_schema(SCHEMA), RuntimeError, "has a schema already"),
        (lambda: started_writer("a").add_index(["m"]), ValueError, "'m' cannot be an index field"),
        (lambda: started_writer("a").write_raw_data({"n": 1}), TypeError, "list of dicts"),
        (lambda: started_writer("no/a").commit(), ValueError, "does not exist"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_calls(call, error, phrase):
    with pytest.raises(error, match=phrase):
        call()
    assert os.listdir() == []


def test_a_set_is_replaced_only_if_asked_and_only_at_the_commit():
    write_with(FileWriter("x", 3), SCHEMA, numbered(range(3)))
    os.chmod("x0", 0o600)
    with pytest.raises(RuntimeError, match="x0' already exists"):
        started_writer("x", 2).write_raw_data(numbered([9]))
    (writer := started_writer("x", 2, True)).write_raw_data(numbered([8, 9]))
    assert stored("x0") == [0, 1, 2]
    with pytest.warns(ds.PipelineWarning, match="x2' is one of 1 file"):
        writer.commit()
    writer.commit()
    assert (stored("x0"), os.stat("x0").st_mode & 0o777) == ([8, 9], 0o600)
    with pytest.raises(RuntimeError, match="has ended or failed"):
        writer.write_raw_data(numbered([1]))
    with pytest.raises(RuntimeError, match="before the first write"):
        writer.set_page_size(1 << 16)


def test_of_two_writers_of_one_name_the_later_commit_is_refused():
    writers = [started_writer("a") for _ in range(2)]
    for number, writer in enumerate(writers):
        writer.write_raw_data(numbered([number]))
    writers[0].commit()
    with pytest.raises(RuntimeError, match="already exists"):
        writers[1].commit()
    assert (stored("a"), sorted(os.listdir())) == ([0], ["a", "a.db"])


def test_of_two_writers_that_append_the_later_commit_is_refused():
    started_writer("x", 2).commit()
    writers = [FileWriter.open_for_append("x0") for _ in range(2)]
    for number, writer in enumerate(writers):
        writer.write_raw_data(numbered([number]))
    writers[0].commit()
    with pytest.raises(RuntimeError, match="has been written since open_for_append"):
        writers[1].commit()
    assert (stored("x0"), sorted(os.listdir())) == ([0], ["x0", "x0.db", "x1", "x1.db"])


@pytest.mark.parametrize(
    ("kind", "plain", "unfit"),
    [("float32", 0.1, np.nan), ("float64", 0.3, np.inf), ("float64", 0.3, 0.1 + 0.2), ("string", "é", "a\0b")],
)
def test_a_field_that_mindspore_would_misread_from_the_database_is_left_out_of_it(kind, plain, unfit):
    with started_writer("a", schema={"kept": {"type": kind}, "left": {"type": kind}}) as writer:
        for value in (plain, unfit, plain):
            writer.write_raw_data([{"kept": plain, "left": value}])
    assert [entry["index_field"] for entry in header_of("a")["index_fields"]] == ["kept"]


def write_versioned(version):
    """Only one row of the second file differs between versions, and it lies far from that file's ends."""
    schema = {"data": {"type": "bytes"}, "n": {"type": "int32"}, "t": {"type": "string"}}
    given = [{"data": bytes([n]) * 4000, "n": n, "t": "t" * 400} for n in [0] * 60 + [version] + [0] * 19]
    with FileWriter("x", 2, overwrite=True) as writer:
        writer.add_schema(schema)
        writer.write_raw_data(given)


def test_files_of_two_versions_of_a_set_are_refused():
    write_versioned(1)
    os.link("x1", "old")
    write_versioned(2)
    assert sum(stored(["x0", "x1", "old"])) == 3  # under another name, it is meant
    os.replace("old", "x1")
    for files in ("x0", ["x0", "x1"]):
        with pytest.raises(ds.PipelineError, match="different versions of their set"):
            ds.MindDataset(files)


def test_an_old_label_is_never_read_with_a_new_array():
    write_versioned(1)
    dataset = ds.MindDataset("x0", shuffle=False)
    write_versioned(1)  # the same bytes
    assert dataset[60][1] == 1
    write_versioned(2)
    with pytest.raises(ds.PipelineError, match="has changed"):
        dataset[60]


def test_a_writer_that_is_dropped_says_so_and_leaves_nothing():
    with pytest.warns(ds.PipelineWarning, match="never got to commit"):
        started_writer("a").write_raw_data(numbered([1]))
        gc.collect(0)
    assert os.listdir() == []


def test_a_header_that_outgrows_its_size_commits_nothing():
    with (
        pytest.raises(ValueError, match="set_header_size"),
        started_writer("a", schema={"d": {"type": "bytes"}}) as writer,
    ):
        writer.write_raw_data([{"d": bytes(17_000)}] * 120)
    assert os.listdir() == []


@pytest.mark.parametrize("version", ["2.0", "3.0"])
def test_rows_are_appended_to_each_file_of_a_set(version):
    schema = {"ids": {"type": "int64", "shape": [-1]}, "n": {"type": "int32"}}
    given = random_rows(np.random.default_rng(0), schema, 14)
    for name, part in (("x0", given[:9]), ("x1", given[9:10])):
        write_plain(name, schema, part, version=version, members=["x0", "x1"])
    (writer := FileWriter.open_for_append("x1")).write_raw_data(given[10:])
    assert FileReader("x0").len() == 10
    writer.commit()
    assert exact([read_plain("x0"), read_plain("x1")]) == exact([given[:9] + given[10:12], given[9:10] + given[12:]])


WRITER = """
    from streamlib.mindrecord import FileWriter
    def write(numbers):
        writer = FileWriter("x", 2, overwrite=True)
        writer.add_schema({"n": {"type": "int32"}})
        writer.write_raw_data([{"n": n} for n in numbers])
        return writer
"""


@pytest.mark.slow
def test_a_writer_that_is_killed_at_any_step_leaves_the_old_set_or_the_new(tmp_path):
    program = """
    def count(event, arguments, left=[int(sys.argv[1])]):
        if event in ("os.rename", "os.remove", "sqlite3.connect"):
            left[0] -= 1
            if left[0] < 0:
                os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(count)
    write([7, 8]).commit()
    """
    outcomes = []
    for step in range(11):
        write_with(FileWriter("x", 2, True), SCHEMA, numbered([0, 1]))
        assert sorted(os.listdir()) in ([*names, "x0", "x0.db", "x1", "x1.db"] for names in ([], ["program.py"]))
        with started(tmp_path, WRITER + program, str(step)) as process:
            assert process.wait() == -signal.SIGKILL
        opened = [row["n"] for name in ("x0", "x1") if os.path.exists(f"{name}.db") for row in read_plain(name)]
        assert set(opened) <= {0, 1} or set(opened) <= {7, 8}  # by MindSpore, which needs the .db
        outcomes.append(stored("x1"))
        assert os.path.exists("x0.db") and os.path.exists("x1.db")
    assert outcomes == [[0, 1]] * 3 + [[7, 8]] * 8


@pytest.mark.slow
def test_a_list_of_the_files_that_a_killed_commit_had_moved_is_refused(tmp_path):
    program = """
    sys.addaudithook(lambda event, at: event == "os.rename" and str(at[1]).endswith("x1") and os._exit(9))
    write([7, 8]).commit()
    """
    with started(tmp_path, WRITER + program) as process:
        assert process.wait() == 9
    with pytest.raises(ds.PipelineError, match=r"x0' but not .*x1'.*list the files again"):
        ds.MindDataset(glob("x?"))
    assert stored(sorted(glob("x?"))) == [7, 8]


@pytest.mark.slow
def test_writers_that_commit_at_once_leave_the_set_of_one_of_them(tmp_path):
    program = """
    import glob, multiprocessing, time
    def run(number):
        writer = write([number] * 2)
        sys.addaudithook(pause)
        barrier.wait()
        writer.commit()
    def pause(event, at):  # and count the commits that are under way when this one begins
        if event == "os.rename" and str(at[1]).endswith(".whole"):
            time.sleep(0.3)
            print(len(glob.glob(".*.whole")), flush=True)
        elif event == "os.rename" and str(at[1]).endswith("x1"):
            time.sleep(0.3)
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(3)
    processes = [context.Process(target=run, args=[number]) for number in range(3)]
    for call in (context.Process.start, context.Process.join):
        list(map(call, processes))
    """
    assert output_of(tmp_path, WRITER + program).split() == ["0"] * 3
    assert len(set(stored("x0"))) == 1 and not glob(".streamlib*")


@pytest.mark.slow
def test_a_failed_write_cannot_be_committed_and_a_forked_child_cannot_write(tmp_path):
    program = """
    import resource
    writer = write([0, 1])
    if os.fork() == 0:
        try:
            writer.write_raw_data([{"n": 5}])
        except RuntimeError as error:
            print("another process" in str(error))
        sys.exit()
    os.wait()
    writer.commit()

    writer = write([7, 8])
    resource.setrlimit(resource.RLIMIT_FSIZE, (17 << 20, 17 << 20))
    for call in (lambda: writer.write_raw_data([{"n": 9}]), writer.commit):
        try:
            call()
        except Exception as error:
            print(type(error).__name__)
    """
    assert output_of(tmp_path, WRITER + program).split() == ["True", "OSError", "RuntimeError"]
    assert (stored("x0"), sorted(os.listdir())) == ([0, 1], ["program.py", "x0", "x0.db", "x1", "x1.db"])


def test_save_infers_the_schema_and_keeps_every_value():
    data = {
        "flag": np.array([True, False]),
        "image/pixels": np.arange(12, dtype=np.uint8).reshape(2, 3, 2),
        "big": np.array([2**63 - 1, 0], np.uint64),
        "half": np.array([0.5, -2], np.float16),
        "ids": [np.uint32([2**32 - 1]), np.uint32([])],
        "text": ["é", ""],
        "data": [b"a\0", b""],
    }
    ds.NumpySlicesDataset(data, shuffle=False).save("a")
    assert FileReader("a").schema() == {
        "big": {"type": "int64"},
        "data": {"type": "bytes"},
        "flag": {"type": "int32"},
        "half": {"type": "float32"},
        "ids": {"type": "int64", "shape": [-1]},
        "image_pixels": {"type": "int32", "shape": [-1, 2]},
        "text": {"type": "string"},
    }
    for name, column in data.items():
        got = [row[name.replace("/", "_")] for row in FileReader("a").get_next()]
        assert all(np.array_equal(np.array(a, object), np.array(b, object)) for a, b in zip(got, column, strict=True))


def test_save_spreads_many_rows_over_its_files_and_overwrites_if_asked():
    with debug_mode():
        numbers(2).save("x", 3)
        with pytest.raises(RuntimeError, match="already exists"):
            numbers(2).save("x", 3)
        numbers(1501).save("x", 3, overwrite=True)
    assert sorted(row["x"] for row in FileReader("x2").get_next()) == list(range(1501))
    assert [FileReader([f"x{n}"]).len() for n in range(3)] == [501, 500, 500]


@pytest.mark.parametrize(
    ("make", "error", "phrase"),
    [
        (lambda: numbers(2).repeat(), ValueError, "endless"),
        (lambda: numbers(2).skip(2), ValueError, "no rows"),
        (lambda: numbers(2).rename("x", "a.b"), ValueError, "only ASCII letters"),
        (lambda: numbers(2).map(lambda x: ["a", "b"]), ValueError, "row 0, column 'x'.*not an array of <U1"),
        (lambda: numbers(2).map(lambda x: {"a": x}), ValueError, "not a dict"),
        (lambda: numbers(2).map(lambda x: np.uint64(2**63)), ValueError, "does not fit int64"),
        (
            lambda: numbers(2).map(lambda x: x * 0.5 if x else x),
            ValueError,
            "row 1.*float64, but in the first row int64",
        ),
        (lambda: numbers(3).map(lambda x: 1 // (2 - int(x))), ds.PipelineError, "ZeroDivisionError"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_save_that_fails_leaves_nothing(make, error, phrase):
    with debug_mode(), pytest.raises(error, match=phrase):
        make().save("a")
    assert os.listdir() == []
