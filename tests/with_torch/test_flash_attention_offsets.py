import numpy as np
import torch
from transformers import DataCollatorWithFlattening
from transformers.modeling_flash_attention_utils import prepare_fa_kwargs_from_position_ids

import streamlib as ds


def batches(**arguments):
    documents = [np.arange(1, size) for size in np.random.default_rng(0).integers(2, 30, 40)]
    return ds.NumpySlicesDataset({"ids": documents}).pack(16, "ids", **arguments).batch(4).to_torch()


def test_the_offsets_are_those_that_transformers_finds_in_the_positions():
    for batch in batches(drop_remainder=True):
        (expected, _), (longest, _) = prepare_fa_kwargs_from_position_ids(batch["position_ids"])
        offsets, length = ds.cu_seq_lens(batch["segment_ids"])
        assert torch.equal(offsets, expected) and (offsets.dtype, length) == (expected.dtype, longest)


def test_they_have_the_types_that_its_own_collator_gives():
    collate = DataCollatorWithFlattening(return_flash_attn_kwargs=True)
    for batch in batches(method="best_fit"):
        rows = zip(batch["ids"], batch["segment_ids"], strict=True)
        pieces = [ids[segments == number] for ids, segments in rows for number in segments.unique_consecutive()]
        expected = collate([{"input_ids": piece.tolist()} for piece in pieces])
        offsets, length = ds.cu_seq_lens(batch["segment_ids"])
        assert torch.equal(offsets, expected["cu_seq_lens_q"]) and offsets.dtype == expected["cu_seq_lens_q"].dtype
        assert length == expected["max_length_q"] and type(length) is type(expected["max_length_q"])
