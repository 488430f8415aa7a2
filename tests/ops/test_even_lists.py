"""Lists that happen to have one length take a shorter way through a shuffle and a batch, to the same rows."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamlib as ds

LENGTHS = {
    "even": [3] * 60,
    "empty": [0] * 60,
    "uneven later": [3] * 35 + [1, 5] * 5 + [3] * 15,
    "another length later": [3] * 30 + [4] * 30,
    "even later": [2, 4] * 5 + [3] * 50,
}


@pytest.mark.parametrize("buffer", [7, 45, 100])
@pytest.mark.parametrize("lengths", LENGTHS)
def test_shuffled_lists_stay_with_their_rows(tmp_path, lengths, buffer):
    lists = [[100 * row + at for at in range(length)] for row, length in enumerate(LENGTHS[lengths])]
    table = pa.table({"row": range(60), "ids": pa.array(lists, pa.list_(pa.int32()))})
    for first in range(0, 60, 10):
        pq.write_table(table[first : first + 10], tmp_path / f"{first:02}.parquet")
    ds.config.set_debug_mode(True)
    dataset = ds.ParquetDataset(str(tmp_path / "*.parquet"), shuffle=False).shuffle(buffer).batch(4, ragged=True)
    batches = list(dataset.create_tuple_iterator(num_epochs=1, output_numpy=True))
    found = {row: own for rows, ids in batches for row, own in zip(rows.tolist(), ids, strict=True)}
    assert {row: own.tolist() for row, own in found.items()} == dict(enumerate(lists))
    assert {own.dtype.name for own in found.values()} == {"int32"}
