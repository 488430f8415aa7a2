"""polars, in the trainer's own process. It reads a whole file with a thread for each core, and that is sliced."""

import polars
import torch

from .inputs import CSV_DEFAULTS


def batches(frames, job):
    for frame in frames:
        columns = []
        for column in frame:
            if column.dtype == polars.String:
                texts = column.to_list()
                columns.append([texts[first : first + job.batch] for first in range(0, len(texts), job.batch)])
            else:
                columns.append(torch.from_numpy(column.to_numpy(writable=True)).split(job.batch))
        yield from zip(*columns, strict=True)


def csv_tensors(job):
    types = {int: polars.Int64, float: polars.Float32}
    schema = {f"c{number}": types[type(default)] for number, default in enumerate(CSV_DEFAULTS)}
    return batches((polars.read_csv(path, schema=schema) for path in job.files), job)


def jsonl(job):
    return batches(map(polars.read_ndjson, job.files), job)
