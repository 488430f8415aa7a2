"""Compares the trainer's wait, and the rate to the device, of streamlib's two loaders and torch's."""

import argparse
import os
import statistics
import time

import torch

import streamlib as ds

SHAPE = (3, 224, 224)


class Images(torch.utils.data.Dataset):
    def __init__(self, rows: int) -> None:
        self._rows, self._images = rows, torch.rand(8, *SHAPE)

    def __len__(self) -> int:
        return self._rows

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return self._images[index % 8], index


def epoch(loader, device: torch.device, step_seconds: float) -> tuple[float, float]:
    """Bytes a second, and the mean wait until a batch is on the device. The first batch is not counted."""
    batches, moved, waits = iter(loader), 0, []
    next(batches)
    start = asked = time.perf_counter()
    for images, _ in batches:
        moved += images.to(device, non_blocking=True).nbytes
        if device.type == "cuda":
            torch.cuda.current_stream(device).synchronize()  # not the whole device, which may be copying the next batch
        waits.append((done := time.perf_counter()) - asked)
        time.sleep(step_seconds)  # as a trainer waits for its kernels
        asked = time.perf_counter()
    return moved / (done - start), statistics.mean(waits)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--workers", type=int, default=min(os.cpu_count() or 1, 8))
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--batches", type=int, default=100)
    parser.add_argument("--step-ms", type=float, default=50, help="how long a training step takes")
    options = parser.parse_args()
    if options.batches < 2:
        parser.error("--batches must be at least 2, as the first is not counted")
    device, size, workers = options.device, options.batch_size, options.workers
    images = Images(options.batches * size)
    arguments = {"num_workers": workers, "pin_memory": device.type == "cuda", "persistent_workers": True}
    pipeline = ds.GeneratorDataset(images, ["image", "index"], num_parallel_workers=workers, shuffle=False).batch(size)
    loaders = {
        "torch's DataLoader": lambda: torch.utils.data.DataLoader(images, size, **arguments),
        "streamlib.DataLoader": lambda: ds.DataLoader(images, size, **arguments),
        "to_torch(device)": lambda: pipeline.to_torch(device, as_tuple=True),
    }
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device
    print(f"{name}, {workers} workers, batches of {size} float32 images of {SHAPE}, the median of 3 epochs\n")
    print(f"| Loader | GB/s to the device | Wait for each step of {options.step_ms:g} ms |\n|---|---|---|")
    for label, make in loaders.items():
        loader = make()
        rate = statistics.median(epoch(loader, device, 0)[0] for _ in range(3))
        wait = statistics.median(epoch(loader, device, options.step_ms / 1000)[1] for _ in range(3))
        print(f"| {label} | {rate / 1e9:.2f} | {wait * 1000:.2f} ms |", flush=True)
        del loader


if __name__ == "__main__":
    main()
