"""Random MindRecord sets that either side writes are read by the other."""

import mindspore.dataset as theirs
import mindspore.mindrecord as their_files
import numpy as np
import pytest
from mindrecords import as_arrays, header_of, random_rows, random_schema, write_with
from support import exact, rows

import streamlib as ds
from streamlib.mindrecord import FileReader, FileWriter

SEEDS = range(24)


def random_set(seed):
    """MindSpore gives garbage for an empty array, so there is none. `n` tells the rows apart."""
    chance = np.random.default_rng(seed)
    schema, count = random_schema(chance), int(chance.integers(1, 150))
    given = random_rows(chance, schema, count, longest=int(chance.choice([9, 100])), empties=False)
    if seed % 4 == 0:  # records that fill raw pages, and move row groups from one to the next
        schema["long"] = {"type": "string"}
        given = [row | {"long": "x" * int(chance.integers(1, 6000))} for row in given]
    if (files := int(chance.choice([1, 1, 3, 11]))) > 1:
        schema["n"], given = {"type": "int64"}, [row | {"n": n} for n, row in enumerate(given)]
    return schema, given, files, int(chance.integers(1, 8))


def first_file(path, files):
    return str(path) + ("" if files == 1 else "0" * len(str(files - 1)))


def their_rows(dataset):
    """With bytes as uint8, as MindSpore 2.0 gave them, and text without padding."""

    def cell(array):
        if array.dtype.kind == "S":
            return np.frombuffer(array.tobytes(), np.uint8)
        return np.array(array.item()) if array.dtype.kind == "U" else array

    return [list(map(cell, row)) for row in dataset.create_tuple_iterator(num_epochs=1, output_numpy=True)]


def check_both_read(path, schema, given):
    """The two give the same rows in the same order, and those are the rows that were written."""
    got = list(FileReader(path).get_next())
    assert exact(sorted(got, key=lambda row: row.get("n", 0))) == exact(given)
    expected = exact([as_arrays(schema, row) for row in got])
    assert exact(rows(ds.MindDataset(path, shuffle=False))) == expected

    # Where it can, MindSpore takes a float64 from the .db, which gives it only 15 digits.
    def rounded(row):
        return {
            name: pytest.approx(value, 1e-14) if type(value) is float else exact(value) for name, value in row.items()
        }

    reader = their_files.FileReader(path)
    assert (reader.len(), reader.schema()) == (len(given), schema)
    for row, own in zip(reader.get_next(), got, strict=True):
        assert {name: value if type(value) is float else exact(value) for name, value in row.items()} == rounded(own)
    reader.close()
    for row, own in zip(their_rows(theirs.MindDataset(path, shuffle=False)), got, strict=True):
        for cell, wanted in zip(row, as_arrays(schema, own), strict=True):
            is_double = cell.dtype == wanted.dtype == np.float64 and cell.shape == wanted.shape == ()
            assert cell == pytest.approx(wanted, 1e-14) if is_double else exact(cell) == exact(wanted)


@pytest.mark.parametrize("writer", [their_files.FileWriter, FileWriter], ids=["MindSpore", "streamlib"])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_set(seed, writer, tmp_path):
    schema, given, files, calls = random_set(seed)
    write_with(writer(str(tmp_path / "x"), files), schema, given, calls=calls, small=seed % 10 > 0)
    check_both_read(first_file(tmp_path / "x", files), schema, given)


@pytest.mark.parametrize("seed", range(1, 9))
def test_each_side_appends_to_what_the_other_wrote(seed, tmp_path):
    schema, given, files, _ = random_set(seed)
    writers, path = [their_files.FileWriter, FileWriter][:: (-1) ** seed], first_file(tmp_path / "x", files)
    parts = [given[at * len(given) // 3 : (at + 1) * len(given) // 3] for at in range(3)]
    write_with(writers[0](str(tmp_path / "x"), files), schema, parts[0])
    for writer, part in zip(writers[::-1], parts[1:], strict=True):
        writer = writer.open_for_append(path)
        writer.write_raw_data(part)
        writer.commit()
    check_both_read(path, schema, given)


def test_save_makes_the_same_schema_and_rows(tmp_path):
    kinds = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64"]
    data = {f"{kind}/{rank}": np.arange(4**rank).reshape([4] * rank).astype(kind) for kind in kinds for rank in (1, 3)}
    data |= {"text": list("abcd"), "data": [b"a", b"b", b"c", b"d"]}
    paths = [str(tmp_path / name) for name in ("ours", "theirs")]
    for module, path in zip((ds, theirs), paths, strict=True):
        module.NumpySlicesDataset(data, shuffle=False).save(path)
    assert header_of(paths[0])["schema"] == header_of(paths[1])["schema"]
    ours, other = (their_rows(theirs.MindDataset(path, shuffle=False)) for path in paths)
    assert exact(ours) == exact(other) == exact(rows(ds.MindDataset(paths[1], shuffle=False)))


def test_shards_padding_and_indexing_agree(tmp_path):
    schema = {"label": {"type": "int32"}, "w": {"type": "float32", "shape": [2]}}
    given = [{"label": n, "w": np.float32([n, 1])} for n in range(10)]
    write_with(FileWriter(tmp_path / "x", 2), schema, given)
    padding = {"padded_sample": {"label": -1, "w": np.float32([0, 0])}, "num_padded": 2}
    for rank in range(4):
        for more in ({}, padding):
            arguments = {"columns_list": ["w", "label"], "shuffle": False, "num_shards": 4, "shard_id": rank} | more
            ours, other = (module.MindDataset(str(tmp_path / "x1"), **arguments) for module in (ds, theirs))
            assert ours.get_dataset_size() == other.get_dataset_size() == 3
            assert exact(rows(ours)) == exact(their_rows(other))
            assert exact(ours[1]) == exact(other[1])


def test_mindspore_reads_fields_that_its_own_writer_cannot_index(tmp_path):
    schema = {name: {"type": "float32"} for name in ("2nd", "A", "a", "inc")}
    write_with(FileWriter(tmp_path / "x"), schema, [dict.fromkeys(schema, value) for value in (np.nan, np.inf, 1.0)])
    for columns in (["A"], list(schema)):
        got = their_rows(theirs.MindDataset(str(tmp_path / "x"), columns, shuffle=False))
        np.testing.assert_equal(got, [[value] * len(columns) for value in (np.nan, np.inf, 1.0)])


def test_mindspore_reads_every_digit_and_character_of_streamlibs_files(tmp_path):
    schema = {"f": {"type": "float64"}, "t": {"type": "string"}}
    write_with(FileWriter(tmp_path / "x"), schema, [row := {"f": 0.1 + 0.2, "t": "a\0b"}])
    for name, value in row.items():
        assert their_rows(theirs.MindDataset(str(tmp_path / "x"), [name])) == [[value]]
