"""Trains a tiny language model on a mix of JSON-lines files. Run it again, on any number of ranks, and it goes on.

torchrun --nproc-per-node 2 docs/examples/pretrain.py checkpoint.pt 100 web.jsonl=3 code.jsonl=1
torchrun --nproc-per-node 3 docs/examples/pretrain.py checkpoint.pt 200 web.jsonl=3 code.jsonl=1

The arguments are the checkpoint, the step to stop at, and each file with its share of the tokens. A line has a "text".
"""

import os
import sys

import numpy as np
import torch
from torch import distributed, nn

import streamlib as ds

END = 256  # the tokens before it are bytes
LENGTH = 64
GLOBAL_BATCH = 12  # the number of ranks must divide it


def tokenize(text):
    return np.array([*text.item().encode(), END], np.int32)


def corpus(path):
    lines = ds.JSONLinesDataset(path, ["text"], shuffle=False)
    return lines.map(tokenize, "text", "ids").cache("tokens").shuffle(ds.Shuffle.ROWS)


def create_dataset(weights, batch_size):
    packed = [corpus(path).pack(LENGTH, "ids", drop_remainder=True) for path in weights]
    return ds.mix(packed, list(weights.values()), on_exhausted="restart").repeat().shard().batch(batch_size)


def loss_of(model, batch):
    """Of each next token, unless it starts another document."""
    ids = batch["ids"].long()
    labels = ids[:, 1:].masked_fill(batch["position_ids"][:, 1:] == 0, -100)
    return nn.functional.cross_entropy(model(ids[:, :-1]).mT, labels, reduction="none").mean()


def main(path, last_step, weights):
    ds.config.set_seed(0)
    torch.manual_seed(0)
    network = nn.Sequential(nn.Embedding(END + 1, 16), nn.Linear(16, END + 1))
    optimizer = torch.optim.SGD(network.parameters(), lr=0.5, momentum=0.9)
    distributed.init_process_group("gloo")  # after the optimizer, whose imports would hold the group until exit
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    for file in list(weights)[rank::ranks]:
        len(corpus(file))  # fills its cache, unless that is whole
    distributed.barrier()

    loader = create_dataset(weights, GLOBAL_BATCH // ranks).to_torch()
    parts, done = {"network": network, "optimizer": optimizer, "loader": loader}, 0
    if os.path.exists(path):
        checkpoint = torch.load(path, weights_only=True)
        done = checkpoint["step"]
        for name, part in parts.items():
            part.load_state_dict(checkpoint[name])  # rank 0's state serves every rank

    model = nn.parallel.DistributedDataParallel(network)
    for _, batch in zip(range(done, last_step), loader, strict=False):
        optimizer.zero_grad()
        loss_of(model, batch).backward()
        optimizer.step()
        done += 1
    if rank == 0:
        torch.save({"step": done} | {name: part.state_dict() for name, part in parts.items()}, f"{path}.new")
        os.replace(f"{path}.new", path)
        print(f"saved step {done}")
    distributed.barrier()
    del model  # if it outlives the group, torch can hang as it frees them
    distributed.destroy_process_group()


if __name__ == "__main__":
    shares = [argument.rpartition("=") for argument in sys.argv[3:]]
    main(sys.argv[1], int(sys.argv[2]), {file: float(weight) for file, _, weight in shares})
