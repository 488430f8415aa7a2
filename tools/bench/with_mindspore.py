"""MindSpore, on streamlib's own pipelines."""

import mindspore.dataset as ds

from .pipelines import Pipelines

big, tiny, cifar, jpeg, csv, tfrecord = map(Pipelines(ds).loader, ["big", "tiny", "cifar", "jpeg", "csv", "tfrecord"])
mindrecord = Pipelines(ds).loader("mindrecord")
cpu = Pipelines(ds, python_multiprocessing=True).loader("cpu")  # for the others, its threads are faster
