"""Ray Data, in order, on a local cluster that the first call starts."""

import os
from pathlib import Path

import numpy as np
import ray

from . import inputs
from .inputs import CPUS, Ready


def ray_map(job):
    """cpu. It loops inside `map_batches`, as `map` would build its blocks row by row."""
    if not ray.is_initialized():
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])  # for its workers
        ray.init("local", num_cpus=CPUS, include_dashboard=False, logging_level="ERROR")
        context = ray.data.DataContext.get_current()
        context.execution_options.preserve_order = True
        context.enable_progress_bars = False
    source, spin = Ready(job.rows), inputs.spin

    def read_and_map(batch):
        x, y = zip(*map(source.__getitem__, batch["id"].tolist()), strict=True)
        return {"x": np.stack(list(map(spin, x))), "y": np.array(y)}

    dataset = ray.data.range(job.rows, override_num_blocks=4 * CPUS).map_batches(read_and_map, batch_size=None)
    return ([batch["x"], batch["y"]] for batch in dataset.iter_batches(batch_size=job.batch))
