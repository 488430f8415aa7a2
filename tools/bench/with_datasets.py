"""Hugging Face's datasets. Asking it for a batch of indices at once is several times as fast as asking for each row."""

from pathlib import Path

import datasets
from torch.utils.data import BatchSampler, DataLoader, RandomSampler


def arrow(job):
    dataset = datasets.load_from_disk(Path(job.files[0]).parent).with_format("torch")
    batches = BatchSampler(RandomSampler(dataset), job.batch, drop_last=False)
    for batch in DataLoader(dataset, batch_size=None, sampler=batches, num_workers=job.workers):
        yield list(batch.values())
