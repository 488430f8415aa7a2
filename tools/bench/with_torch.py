"""PyTorch's DataLoader. It has no steps, so the dataset does the work."""

import itertools

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from . import inputs
from .data_loaders import Pictures, programs
from .images import cifar_example, jpeg_example, photo_example
from .inputs import Mapped, Ready

globals().update(programs(DataLoader))


class Examples:
    def __init__(self, items, function):
        self.items, self.function = items, function

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.function(self.items[index])


class Generated(IterableDataset):
    """`rows(worker, workers)` gives one worker's share."""

    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        info = get_worker_info()
        return self.rows(*((info.id, info.num_workers) if info else (0, 1)))


def load(dataset, job, **arguments):
    return DataLoader(dataset, **{"batch_size": job.batch, "num_workers": job.workers} | arguments)


def big(job):
    return load(Ready(job.rows, (3, 224, 224)), job)


def tiny(job):
    return load(Mapped(job.rows, inputs.double), job)


one_worker = tiny


def cpu(job):
    return load(Mapped(job.rows, inputs.spin), job)


def cifar(job):
    records = np.concatenate([np.fromfile(path, np.uint8).reshape(-1, 3073) for path in job.files])
    return load(Examples(records, cifar_example), job, shuffle=True)


def jpeg(job):
    return load(Examples(job.files, jpeg_example), job, shuffle=True)


def photos(job):
    return load(Examples(job.files, photo_example), job, shuffle=True)


def dicts(job):
    return (list(batch.values()) for batch in load(inputs.Dicts(job.rows), job, shuffle=True))


def nested(job):
    return ([*seen.values(), index] for seen, index in load(inputs.Observations(job.rows), job))


def memmap(job):
    return ([ids] for ids in load(inputs.Windows(job.rows, job.files[0]), job, shuffle=True))


def pil(job):
    return load(Pictures(job.files), job, shuffle=True)


def unbatched(job):
    return load(Mapped(job.rows, inputs.double), job, batch_size=None)


def lines(job):
    def rows(worker, workers):
        for path in job.files[worker::workers]:
            with open(path) as file:
                yield from (torch.from_numpy(inputs.word_lengths(line)) for line in file)

    return load(Generated(rows), job, collate_fn=lambda batch: [pad_sequence(batch, batch_first=True)])


def filtered(job):
    source = Mapped(job.rows, inputs.double)

    def rows(worker, workers):
        return (row for row in map(source.__getitem__, range(worker, job.rows, workers)) if row[1] > 0)

    return load(Generated(rows), job)


def generator(job):
    return load(
        Generated(lambda worker, workers: itertools.islice(inputs.generate(job.rows), worker, None, workers)), job
    )


def second_epoch(job):
    return load(Mapped(job.rows, inputs.spin), job, persistent_workers=job.workers > 0)
