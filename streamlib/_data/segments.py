"""What attention kernels need to know of a packed batch."""

from typing import Any

import numpy as np


def cu_seq_lens(segment_ids: Any) -> tuple[Any, int]:
    """Return where the documents of a packed batch start and end, for FlashAttention, and the longest one's length.

    The offsets count through the rows laid end to end, from 0 to the number of tokens. A row's padding is a sequence
    of its own, so no token has to be removed. They are int32: a tensor on the same device for a torch tensor, and
    otherwise an array. In transformers, pass them as `cu_seq_lens_q` and `cu_seq_lens_k`, and the length as
    `max_length_q` and `max_length_k`.

    Args:
        segment_ids: That column of `Dataset.pack`, for one row or a batch. Call this before the batch goes to a GPU,
            or it waits for the device.

    Example:
        >>> ds.cu_seq_lens(np.array([[1, 1, 1, 2], [1, 1, 0, 0]]))
        (array([0, 3, 4, 6, 8], dtype=int32), 3)
    """
    is_torch = hasattr(segment_ids, "new_tensor")
    ids = np.asarray(segment_ids.cpu() if is_torch else segment_ids)
    if ids.dtype.kind not in "iu" or not ids.ndim or not 0 < ids.size < 2**31:
        raise ValueError(
            "segment_ids must be that column of pack(): whole numbers with an axis, from 1 to 2**31 - 1 of them. "
            f"Got {ids.dtype} of shape {ids.shape}."
        )
    starts = np.ones(ids.shape, bool)
    starts[..., 1:] = ids[..., 1:] != ids[..., :-1]
    offsets = np.append(np.flatnonzero(starts), ids.size).astype(np.int32)
    longest = int(np.diff(offsets).max())
    return (segment_ids.int().new_tensor(offsets) if is_torch else offsets), longest
