"""What the trainers' programs share. Each rank writes what it has seen to a file, and test_trainers.py judges that."""

import gc
import json
import os
import sys
import warnings
from pathlib import Path

import multiprocess
import torch
import torch.distributed.nn  # once there is a group, this import would hold it until exit

import streamlib as ds

FOLDER = Path(sys.argv[1])
ROWS, BATCH = 19, 2  # so that shards are padded, and a last batch is short
torch.set_num_threads(1)


class Rows(torch.utils.data.Dataset):
    def __init__(self, rows=ROWS):
        self.rows = rows

    def __len__(self):
        return self.rows

    def __getitem__(self, index):
        in_worker = multiprocess.current_process().name == "streamlib worker"
        return {"row": index, "noise": torch.rand(()), "in_worker": in_worker}


COLUMNS = ["row", "noise", "in_worker"]


def pipeline(rows=ROWS, batch=BATCH, shuffle=True):
    ds.config.set_seed(5)
    return ds.GeneratorDataset(Rows(rows), COLUMNS, num_parallel_workers=2, shuffle=shuffle).shard().batch(batch)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))

    def forward(self, batch):
        return ((self.weight * batch["noise"] - batch["row"] / ROWS) ** 2).mean()


def plain(batch):
    return {name: batch[name].tolist() for name in COLUMNS}


def record(name, scenario, *arguments, **named):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = scenario(*arguments, **named)
    ours = [str(each.message) for each in caught if each.category is ds.PipelineWarning]
    rank = os.environ.get("LOCAL_RANK", "0")
    (FOLDER / f"{name}.{rank}.json").write_text(json.dumps(result | {"warnings": ours}))


def leave_group():
    gc.collect()  # the trainers' models, which hold it too
    torch.distributed.destroy_process_group()
