"""Trains a small network with DistributedDataParallel on CPU ranks. Kill it and run it again, and it goes on.

torchrun --nproc-per-node 2 docs/examples/ddp.py checkpoint.pt

Delete checkpoint.pt to train from the start.
"""

import os
import sys

import numpy as np
import torch
from torch import distributed, nn

import streamlib as ds

EPOCHS = 8
SAVE_EVERY = 25  # steps


def jitter(point):
    return point + np.random.normal(0, 0.05, 2).astype(np.float32)


def create_dataset():
    """Points in the plane, labelled by quadrant."""
    points = np.random.default_rng(0).normal(size=(2047, 2)).astype(np.float32)
    labels = ((points > 0) @ [1, 2]).astype(np.uint32)
    return ds.NumpySlicesDataset({"point": points, "label": labels}).shard().map(jitter, "point").batch(16)


def save(checkpoint, path):
    """A kill leaves the old file or the new one, never half of one."""
    torch.save(checkpoint, f"{path}.new")
    os.replace(f"{path}.new", path)


def main(path):
    ds.config.set_seed(0)
    torch.manual_seed(0)
    loader = create_dataset().to_torch()
    network = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 4))
    optimizer = torch.optim.SGD(network.parameters(), lr=0.05, momentum=0.9)
    parts, step = {"network": network, "optimizer": optimizer, "loader": loader}, 0
    if os.path.exists(path):
        checkpoint = torch.load(path, weights_only=True)
        step = checkpoint["step"]
        for name, part in parts.items():
            part.load_state_dict(checkpoint[name])  # rank 0's state serves every rank

    def save_on_rank_0():
        if distributed.get_rank() == 0:
            save({"step": step} | {name: part.state_dict() for name, part in parts.items()}, path)
            print(f"saved step {step}, in epoch {loader.epoch}", flush=True)

    distributed.init_process_group("gloo")  # after the optimizer, whose imports would hold the group until exit
    model = nn.parallel.DistributedDataParallel(network)
    for epoch in range(loader.epoch, EPOCHS):
        loader.set_epoch(epoch)
        for batch in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch["point"]), batch["label"]).backward()
            optimizer.step()
            step += 1
            if step % SAVE_EVERY == 0:
                save_on_rank_0()
    save_on_rank_0()
    distributed.barrier()
    del model  # if it outlives the group, torch can hang as it frees them
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
