"""One measurement, in a process of its own: `python -m bench.measure ACTION LOADER WORKLOAD WORKERS SCALE FOLDER`."""

import importlib
import json
import os
import resource
import shutil
import sys
import time
import zlib
from pathlib import Path

import numpy as np

from .workloads import EVERYDAY, LOADERS, VARIANTS, WORKLOADS, Trial, expected_rows

PART_SECONDS = 3  # some epochs of MindSpore's, and of the peers on lists and the variants, take minutes


def consume(batches, job: Trial, limit: float) -> tuple[int, float]:
    """Reads from every page, for up to `limit` seconds after the first batch. Returns the rows, and when that came."""
    rows, first = 0, 0.0
    for batch in batches:
        now = time.perf_counter()
        first, rows = first or now, rows + (len(batch[0]) if job.batch > 1 else 1)
        for column in batch if job.batch > 1 else ():
            if type(column) is not list:  # of texts, which have been made already
                array = column.numpy() if hasattr(column, "numpy") else np.asarray(column)
                array.ravel()[:: 4096 // array.itemsize or 1].tobytes()
        if now > first + limit:
            break
    return rows, first


def cpu_seconds() -> float:
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def first_batch(make, job: Trial, name: str, limit: float) -> dict:
    """With imports done, but no kernel loaded."""
    began = time.perf_counter()
    next(iter(make(job)))
    return {"start ms": (time.perf_counter() - began) * 1000}


def memory(make, job: Trial, name: str, limit: float) -> dict:
    """An epoch whose memory is sampled from outside."""
    consume(make(job), job, limit)
    return {}


def epoch(make, job: Trial, name: str, limit: float) -> dict:
    figures = first_batch(make, job, name, limit)
    if name == "ray_map":  # Ray starts workers as it needs them, and an epoch that is left keeps some of them busy
        consume(make(job), job, np.inf)
    if name == "second_epoch":
        loader = make(job)
        consume(loader, job, np.inf)
        time.sleep(0.1)  # the trainer's last step
    cpu, began = cpu_seconds(), time.perf_counter()
    rows, first = consume(loader if name == "second_epoch" else make(job), job, limit)
    ended, expected = time.perf_counter(), expected_rows(name, job.rows)
    if name == "pack_best_fit" and expected <= rows < 1.05 * expected:
        rows = expected
    if rows != expected and ended < first + limit:
        sys.exit(f"{name} gave {rows} rows.")
    # An epoch that was cut short is taken to go on at the rate that it had after its first batch.
    seconds = first - began + (ended - first) * (expected - job.batch) / (rows - job.batch)
    return figures | {
        "rows/s": expected / seconds,
        "cpu s": (cpu_seconds() - cpu) * seconds / (ended - began),
        "first ms": (first - began) * 1000,
    }


def checksum(batches) -> int:
    total = 0
    for batch in batches:
        for column in batch:
            total = zlib.crc32(repr(column).encode() if type(column) is list else np.asarray(column).tobytes(), total)
    return total


def check(make, job: Trial, name: str, limit: float) -> dict:
    """Compares the rows with debug mode's, or a DataLoader's with torch's, and measures the serial parts."""
    import streamlib as ds

    from . import serial

    found, costs = checksum(make(job)), serial.costs(lambda: make(job))
    ds.config.set_debug_mode(True)
    oracle = getattr(importlib.import_module("bench.with_torch"), name) if name.startswith("loader_") else make
    if found != checksum(oracle(job)):
        sys.exit(f"{name}: the rows differ from {'those of debug mode' if oracle is make else 'those of torch'}.")
    return costs


def sleeping(make, job: Trial, name: str, limit: float) -> dict:
    """Rows/s for each of several numbers of workers that use no core, once they have all started."""
    from . import serial

    counts, job = job.workers, job._replace(workers=None)
    first_batch(make, job, name, limit)
    seconds = serial.costs(lambda: make(job))["workers us"] / 1e6
    serial.sleep_instead_of_working(lambda: make(job), job.batch, seconds)
    rates = {}
    for workers in counts:
        batches = iter(make(job._replace(workers=workers)))
        for span, least in (1, 8 * workers), (1.5, 0):  # the first, in which they get their memory, is left out
            began, cpu, count = time.perf_counter(), time.thread_time(), 0
            while (took := time.perf_counter() - began) < span or count < least:
                count += bool(next(batches))
        rates[workers] = {"rows/s": count * job.batch / took, "caller us": (time.thread_time() - cpu) / count * 1e6}
        del batches
    return {"workers us": seconds * 1e6, "by workers": rates}


def main(action: str, loader: str, name: str, workers: str, scale: str, folder: str) -> None:
    workload, times = WORKLOADS[name], int(scale)
    files = workload.files(Path(folder), times) if workload.files else []
    for path in {os.path.realpath(each) for each in files}:  # into the page cache, in case they have left it
        with open(path, "rb") as file, open(os.devnull, "wb") as nowhere:
            shutil.copyfileobj(file, nowhere)
    job = Trial(workload.rows * times, workload.batch, files, json.loads(workers))
    module = "with_data_loader" if loader == "streamlib" and name.startswith("loader_") else LOADERS[loader].module
    make = getattr(importlib.import_module(f"bench.{module}"), name)
    if name in EVERYDAY:
        importlib.import_module("torch")  # as a trainer has, before it makes its loader
    slow = loader == "MindSpore" or (LOADERS[loader].package != "streamlib" and name in ("lists", *VARIANTS))
    limit = PART_SECONDS if slow else np.inf
    actions = {"epoch": epoch, "memory": memory, "start": first_batch, "check": check, "sleeping": sleeping}
    figures = actions[action](make, job, name, limit)
    print("\n" + json.dumps(figures), flush=True)
    if loader == "MindSpore":
        os._exit(0)  # after a part of an epoch, it takes long to end


if __name__ == "__main__":
    main(*sys.argv[1:])
