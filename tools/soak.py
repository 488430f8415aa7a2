"""Runs a pipeline while killing, stopping and continuing its own workers at random.

It passes if the rows equal debug mode's, and memory and descriptors stay flat: `python tools/soak.py --kills 1000`.
"""

import argparse
import hashlib
import random
import statistics
import sys
import tempfile
import threading
import time
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

import streamlib as ds

ROWS = 3000


def pipeline(path: Path) -> ds.Dataset:
    """Two producers and two pools, one of them inside a producer."""
    dataset = ds.CSVDataset(path, column_defaults=[0, ""])
    dataset = dataset.map(lambda x: np.random.random(2000) + x, "x", num_parallel_workers=2)
    dataset = dataset.filter(lambda x: x[0] % 1 < 0.9, "x").shuffle(50)
    return dataset.map(lambda x: np.tile(x, 4) * random.random(), "x", num_parallel_workers=2).batch(8)


def epoch_digest(iterator) -> bytes:
    digest = hashlib.sha1()
    for row in iterator:
        for column in row:
            digest.update(column.tobytes())
    return digest.digest()


class Tormentor(threading.Thread):
    def __init__(self, interval: float) -> None:
        super().__init__(daemon=True)
        self.interval, self.kills, self.stops, self.done = interval, 0, 0, threading.Event()

    def run(self) -> None:
        chance = random.Random()
        while not self.done.wait(chance.uniform(0.5, 1.5) * self.interval):
            with suppress(psutil.Error, IndexError):
                family = psutil.Process().children(recursive=True)
                victim = chance.choice([each for each in family if each.status() != psutil.STATUS_ZOMBIE])
                if chance.random() < 0.8:
                    victim.kill()
                    self.kills += 1
                else:
                    victim.suspend()
                    time.sleep(chance.uniform(0, self.interval))
                    victim.resume()
                    self.stops += 1


def usage() -> tuple[float, int]:
    """Summed PSS in MB, and this process's descriptors."""
    me, total = psutil.Process(), 0
    for each in [me, *me.children(recursive=True)]:
        with suppress(psutil.Error):
            total += each.memory_full_info().pss
    return total / 1e6, me.num_fds()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=float, default=60, help="run for at least this long")
    parser.add_argument("--kills", type=int, default=0, help="and until this many workers have been killed")
    parser.add_argument("--interval", type=float, default=0.1, help="mean seconds between two signals")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ds.PipelineWarning)
    ds.config.set_seed(1)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.csv")
        path.write_text("x,name\n" + "".join(f"{number},row {number}\n" for number in range(ROWS)))
        digests, samples, tormentor = [], [], Tormentor(arguments.interval)
        deadline = time.monotonic() + arguments.seconds
        with pipeline(path).create_tuple_iterator(output_numpy=True) as iterator:
            tormentor.start()
            while len(digests) < 4 or time.monotonic() < deadline or tormentor.kills < arguments.kills:
                digests.append(epoch_digest(iterator))
                samples.append(usage())
            tormentor.done.set()
            tormentor.join()
        ds.config.set_debug_mode(True)
        with pipeline(path).create_tuple_iterator(output_numpy=True) as iterator:
            wrong = [epoch for epoch, digest in enumerate(digests) if epoch_digest(iterator) != digest]
    halves = samples[: len(samples) // 2], samples[len(samples) // 2 :]
    (early, early_files), (late, late_files) = [map(statistics.median, zip(*half, strict=True)) for half in halves]
    print(f"{len(digests)} epochs, {tormentor.kills} kills, {tormentor.stops} stops")
    print(f"memory {early:.0f} MB, then {late:.0f} MB; descriptors {early_files:.0f}, then {late_files:.0f}")
    print(f"epochs {wrong} differ from debug mode" if wrong else "every epoch is equal to debug mode's")
    # Two readings differ by what happens to be in flight, so only growth beyond that counts.
    sys.exit(bool(wrong) or late > early + 150 or late_files > early_files + 2)


if __name__ == "__main__":
    main()
