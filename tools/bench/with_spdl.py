"""SPDL's threads."""

import random

import numpy as np
from spdl.pipeline import PipelineBuilder

from .images import jpeg_example


def jpeg(job):
    builder = PipelineBuilder().add_source(random.sample(job.files, len(job.files)))
    builder = builder.pipe(jpeg_example, concurrency=job.workers).aggregate(job.batch)
    builder = builder.pipe(lambda rows: list(map(np.array, zip(*rows, strict=True))))
    pipeline = builder.add_sink(4).build(num_threads=job.workers)
    with pipeline.auto_stop():
        yield from pipeline
