"""Grain, in one process. Its source gives views of the mapped file, and it reads without threads, which is faster."""

import grain
import pyarrow as pa

from .inputs import PACKED_LENGTH

FEATURES = {"input_ids": PACKED_LENGTH}
BINS = 128  # first-fit then fills over 99% of its rows


class Documents:
    def __init__(self, path):
        (lists,) = pa.ipc.open_file(pa.memory_map(path)).get_batch(0).columns
        self.offsets, self.ids = lists.offsets.to_numpy().tolist(), lists.values.to_numpy()

    def __len__(self):
        return len(self.offsets) - 1

    def __getitem__(self, index):
        return {"input_ids": self.ids[self.offsets[index] : self.offsets[index + 1]]}


def _shuffled(job):
    reading = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
    return grain.MapDataset.source(Documents(job.files[0])).shuffle(seed=1).to_iter_dataset(reading)


def _batches(packed, job):
    return (list(batch.values()) for batch in packed.batch(job.batch))


def pack(job):
    return _batches(grain.experimental.ConcatThenSplitIterDataset(_shuffled(job), length_struct=FEATURES), job)


def pack_best_fit(job):
    """Its first-fit takes no document that is longer than a row, so those are cut first."""
    pieces = grain.experimental.FlatMapIterDataset(_shuffled(job), Cut())
    return _batches(
        grain.experimental.FirstFitPackIterDataset(pieces, length_struct=FEATURES, num_packing_bins=BINS), job
    )


class Cut(grain.experimental.FlatMapTransform):
    def flat_map(self, element):
        ids = element["input_ids"]
        return [{"input_ids": ids[at : at + PACKED_LENGTH]} for at in range(0, len(ids), PACKED_LENGTH)]
