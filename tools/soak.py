"""Runs a pipeline while killing, stopping and continuing its own workers at random.

It passes if the rows equal debug mode's, and memory and descriptors stay flat: `python tools/soak.py --kills 1000`.

Memory is read at rest, between rounds of kills. A reading taken among them mostly tells how many workers have just been
killed, and how full the rings are. Pages of files are left out, as their share depends on what else the machine runs.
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
MOST_ROUNDS = 20
TRAINER_SLACK_MB = 8  # malloc's heap keeps the size of its fullest moment
TOTAL_SLACK = 1.15  # two readings at rest differ by the slots that happen to be kept


def pipeline(path: Path) -> ds.Dataset:
    """Two producers and two pools, one of them inside a producer."""
    dataset = ds.CSVDataset(path, column_defaults=[0, ""])
    dataset = dataset.map(lambda x: np.random.random(2000) + x, "x", num_parallel_workers=2)
    dataset = dataset.filter(lambda x: x[0] % 1 < 0.9, "x").shuffle(50)
    return dataset.map(lambda x: np.tile(x, 4) * random.random(), "x", num_parallel_workers=2).batch(8)


def epoch_digest(iterator, resumes: list[str]) -> bytes:
    """Three kills that hit one row by chance are rightly an error. The state is still good, so it goes on from that."""
    digest = hashlib.sha1()
    while True:
        try:
            for row in iterator:
                for column in row:
                    digest.update(column.tobytes())
            return digest.digest()
        except ds.PipelineError as error:
            if "SIGKILL" not in str(error) or "It was tried" not in str(error):
                raise
            resumes.append(str(error))
            iterator.load_state_dict(iterator.state_dict())


class Tormentor(threading.Thread):
    """One round: it ends by itself after that many kills and seconds."""

    def __init__(self, interval: float, kills: int, seconds: float) -> None:
        super().__init__(daemon=True)
        self.interval, self.wanted, self.deadline = interval, kills, time.monotonic() + seconds
        self.kills = self.stops = 0

    def run(self) -> None:
        chance = random.Random()
        while self.kills < self.wanted or time.monotonic() < self.deadline:
            time.sleep(chance.uniform(0.5, 1.5) * self.interval)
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


def at_rest() -> tuple[float, float, int]:
    """Once the workers wait: the MB of all processes, this one's own MB, and its descriptors."""
    me = psutil.Process()
    family = [each for each in me.children(recursive=True) if each.status() != psutil.STATUS_ZOMBIE]
    asleep = 0
    while asleep < 5:
        time.sleep(0.02)
        asleep = asleep + 1 if all(each.status() == psutil.STATUS_SLEEPING for each in family) else 0
    total = sum(megabytes(each.pid, "smaps_rollup", "Pss_Anon", "Pss_Shmem") for each in [me, *family])
    return total, megabytes(me.pid, "status", "RssAnon"), me.num_fds()


def megabytes(pid: int, file: str, *fields: str) -> float:
    lines = [line.split() for line in Path(f"/proc/{pid}/{file}").read_text().splitlines()]
    return sum(int(line[1]) for line in lines if line[0].rstrip(":") in fields) * 1024 / 1e6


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
        digests, resumes, readings, kills, stops = [], [], [], 0, 0
        rounds = min(max(arguments.kills // 25, int(arguments.seconds / 5), 2), MOST_ROUNDS)
        with pipeline(path).create_tuple_iterator(output_numpy=True) as iterator:
            for _ in range(rounds):
                tormentor = Tormentor(arguments.interval, -(-arguments.kills // rounds), arguments.seconds / rounds)
                tormentor.start()
                while tormentor.is_alive():
                    digests.append(epoch_digest(iterator, resumes))
                kills, stops = kills + tormentor.kills, stops + tormentor.stops
                digests.append(epoch_digest(iterator, resumes))  # in which the last dead are replaced
                readings.append(at_rest())
                print(f"{kills} kills: {describe(*readings[-1])}", flush=True)
        ds.config.set_debug_mode(True)
        with pipeline(path).create_tuple_iterator(output_numpy=True) as iterator:
            wrong = [epoch for epoch, digest in enumerate(digests) if epoch_digest(iterator, resumes) != digest]
    halves = readings[: len(readings) // 2], readings[len(readings) // 2 :]
    early, late = [list(map(statistics.median, zip(*half, strict=True))) for half in halves]
    print(f"{len(digests)} epochs, {kills} kills, {stops} stops, {len(resumes)} resumes")
    print(f"first half: {describe(*early)}\nsecond half: {describe(*late)}")
    print(f"epochs {wrong} differ from debug mode" if wrong else "every epoch is equal to debug mode's")
    total_grew = len(readings) >= 6 and late[0] > early[0] * TOTAL_SLACK  # fewer readings cannot tell
    sys.exit(bool(wrong) or total_grew or late[1] > early[1] + TRAINER_SLACK_MB or late[2] > early[2] + 2)


def describe(total: float, trainer: float, descriptors: float) -> str:
    return f"{total:.0f} MB in all, {trainer:.1f} MB and {descriptors:.0f} descriptors in the trainer"


if __name__ == "__main__":
    main()
