"""The webdataset package, with OpenCV, which is faster than its own decoders."""

import webdataset
from torch.utils.data import DataLoader

from .images import tar_example


def tar(job):
    samples = webdataset.WebDataset(job.files, shardshuffle=100, empty_check=False).shuffle(1000).map(tar_example)
    return DataLoader(samples.batched(job.batch), batch_size=None, num_workers=job.workers)
