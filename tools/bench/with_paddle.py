"""Paddle's `InMemoryDataset`, which can only be read through `DataLoader.from_dataset`, in the older graph mode."""

import os

import numpy as np

from .slots import SPARSE, declared


def slots(job):
    os.environ["FLAGS_enable_pir_api"] = "0"  # noqa: SIM112
    import paddle

    paddle.enable_static()
    readers = min(job.workers, len(job.files))
    with paddle.static.program_guard(paddle.static.Program()):
        variables = declared(lambda name, dtype, shape, level: paddle.static.data(name, shape, dtype, level), SPARSE)
    dataset = paddle.distributed.InMemoryDataset()
    dataset.init(batch_size=job.batch, thread_num=readers, use_var=variables)
    dataset.set_filelist(job.files)
    dataset.load_into_memory()
    dataset.local_shuffle()
    for batches in paddle.base.io.DataLoader.from_dataset(dataset, [paddle.CPUPlace()] * readers, drop_last=False):
        for batch in batches:
            yield [np.asarray(batch[variable.name]) for variable in variables]
