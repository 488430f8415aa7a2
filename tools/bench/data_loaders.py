"""The programs that streamlib's DataLoader and torch's both run, with only the import changed."""

from pathlib import Path

import numpy as np
import torch

from . import inputs


class Pictures:
    """As a PyTorch user without torchvision writes it."""

    def __init__(self, paths):
        self.paths = paths
        self.mean, self.std = (torch.tensor(each)[:, None, None] for each in (inputs.MEAN, inputs.STD))

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        from PIL import Image

        with Image.open(self.paths[index]) as image:
            pixels = np.array(image.convert("RGB").resize((224, 224), Image.BILINEAR))
        return (torch.from_numpy(pixels).permute(2, 0, 1) - self.mean) / self.std, int(
            Path(self.paths[index]).parent.name
        )


def programs(kind) -> dict:
    def program(dataset, shuffle=False, columns=list):
        def batches(job):
            torch.manual_seed(1)
            return map(columns, kind(dataset(job), job.batch, shuffle, num_workers=job.workers or inputs.CPUS))

        return batches

    return {
        "loader_big": program(lambda job: inputs.Ready(job.rows, (3, 224, 224))),
        "loader_dicts": program(lambda job: inputs.Dicts(job.rows), True, lambda batch: list(batch.values())),
        "loader_nested": program(
            lambda job: inputs.Observations(job.rows), columns=lambda batch: [*batch[0].values(), batch[1]]
        ),
        "loader_memmap": program(lambda job: inputs.Windows(job.rows, job.files[0]), True, lambda batch: [batch]),
        "loader_pil": program(lambda job: Pictures(job.files), True),
        "loader_cpu": program(lambda job: inputs.Mapped(job.rows, inputs.spin)),
    }
