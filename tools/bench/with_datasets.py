"""Hugging Face's datasets. Asking it for a batch of indices at once is several times as fast as asking for each row."""

from pathlib import Path

import datasets
import torch
from torch.utils.data import BatchSampler, DataLoader, RandomSampler

from . import inputs


def arrow(job):
    dataset = datasets.load_from_disk(Path(job.files[0]).parent).with_format("torch")
    batches = BatchSampler(RandomSampler(dataset), job.batch, drop_last=False)
    for batch in DataLoader(dataset, batch_size=None, sampler=batches, num_workers=job.workers):
        yield list(batch.values())


def streamed(kind, job, **arguments):
    return datasets.load_dataset(kind, data_files=job.files, split="train", streaming=True, **arguments)


def tokens(job):
    """Without workers, the tokenizer has a thread for each core."""
    encode, texts = inputs.gpt2(job.files[0]), streamed("json", job).select_columns("text").batch(job.batch)
    return DataLoader(
        texts, None, num_workers=job.workers, collate_fn=lambda batch: [torch.from_numpy(encode(batch["text"]))]
    )


def lists(job):
    dataset = streamed("parquet", job).shuffle(seed=1, buffer_size=10_000).with_format("torch")
    return (list(batch.values()) for batch in DataLoader(dataset, job.batch, num_workers=job.workers))
