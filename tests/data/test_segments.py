import numpy as np
import pytest
from support import debug_mode, rows

import streamlib as ds


def test_each_sequence_is_one_document_or_one_rows_padding():
    documents = [np.full(size, number) for number, size in enumerate([8, 8, 3, 4, 6, 1, 5], 1)]
    with debug_mode():
        ((ids, _, segment_ids),) = rows(
            ds.NumpySlicesDataset({"ids": documents}).pack(8, "ids", method="best_fit").batch(9)
        )
    offsets, longest = ds.cu_seq_lens(segment_ids)
    found = [each.tolist() for each in np.split(ids.ravel(), offsets[1:-1]) if each.any()]
    assert sorted(found) == [each.tolist() for each in documents]
    assert (offsets.dtype, offsets[0], offsets[-1], longest, type(longest)) == (np.int32, 0, ids.size, 8, int)


def test_one_row_needs_no_batch():
    assert ds.cu_seq_lens([1, 2, 2, 0])[0].tolist() == [0, 1, 3, 4]


@pytest.mark.parametrize("value", [np.ones((2, 2)), 3, np.ones((0, 4), int), {"segment_ids": [1]}])
def test_anything_else_is_refused(value):
    with pytest.raises(ValueError, match="segment_ids must be that column"):
        ds.cu_seq_lens(value)
