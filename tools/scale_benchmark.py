"""What one rank costs as the rows, ranks and sources grow: `python tools/scale_benchmark.py`. It prints a table.

Each case runs one rank, with two workers, in a process of its own. When its first batch arrives, this counts the bytes
that all its processes have read, their memory without the mapped files, and the processes. An index is built before.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import psutil

import streamlib as ds

FILES = 10  # of a source
BATCH = 32
WAYS = {
    "`ROWS`, with an index": (ds.Shuffle.ROWS, True),
    "The default, with an index": (ds.Shuffle.GLOBAL, True),
    "The default": (ds.Shuffle.GLOBAL, False),
}
FULL = next(iter(WAYS))


class Case(NamedTuple):
    rows: int  # of each source
    ranks: int
    sources: int


def written(scratch: Path, rows: int, source: int) -> str:
    """JSON lines of 100 bytes."""
    folder = scratch / f"{rows}-{source}"
    if not folder.exists():
        folder.mkdir()
        for part in range(FILES):
            numbers = range(part * rows // FILES, (part + 1) * rows // FILES)
            lines = (f'{{"id": {number:10}, "text": "{"w" * 69}"}}\n' for number in numbers)
            (folder / f"{part}.jsonl").write_text("".join(lines))
    return str(folder / "*.jsonl")


def sources(scratch: Path, case: Case, way: str) -> list[ds.Dataset]:
    shuffle, indexed = WAYS[way]
    options = {"shuffle": shuffle, "index": scratch / "index" if indexed else None}
    return [ds.JSONLinesDataset(written(scratch, case.rows, each), **options) for each in range(case.sources)]


def tree() -> list[psutil.Process]:
    return [psutil.Process(), *psutil.Process().children(recursive=True)]


def bytes_read() -> int:
    return sum(process.io_counters().read_chars for process in tree())


def memory() -> int:
    """Pages that processes share count once."""
    lines = [
        line.split() for each in tree() for line in Path(f"/proc/{each.pid}/smaps_rollup").read_text().splitlines()
    ]
    return sum(int(line[1]) << 10 for line in lines if line[0] in ("Pss_Anon:", "Pss_Shmem:"))


def measure(scratch: Path, case: Case, way: str) -> list[float]:
    ds.config.set_seed(0)
    ds.config.set_num_parallel_workers(2)
    list(sources(scratch, Case(FILES, 1, 1), way)[0].batch(BATCH))  # so that what is imported does not count
    before = bytes_read()
    datasets = sources(scratch, case, way)
    dataset = ds.mix(datasets, [1] * len(datasets)) if len(datasets) > 1 else datasets[0]
    with dataset.shard(case.ranks, case.ranks // 2).batch(BATCH).create_tuple_iterator(num_epochs=1) as iterator:
        next(iterator)
        return [(bytes_read() - before) / 1e6, memory() / 1e6, len(tree())]


def measured(scratch: Path, case: Case, way: str) -> Any:
    command = [sys.executable, __file__, "--measure", json.dumps([str(scratch), case, way])]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000, help="of the smallest case")
    parser.add_argument("--measure", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        scratch, case, way = arguments.measure
        print(json.dumps(measure(Path(scratch), Case(*case), way)))
        return
    rows = arguments.rows
    cases = [Case(rows, 64, 1), Case(10 * rows, 64, 1), Case(10 * rows, 640, 1)]
    cases += [Case(rows // 10, 64, 10), Case(rows // 10, 64, 100)]
    runs = [(way, case) for way in WAYS for case in (cases if way == FULL else cases[:3])]
    print("| Shuffle | Rows | Ranks | Sources | Share, MB | Read, MB | Memory, MB | Processes |\n|---|" + "--:|" * 7)
    with tempfile.TemporaryDirectory() as folder:
        for way, case in runs:
            for dataset in sources(Path(folder), case, FULL):
                len(dataset)
            read, held, processes = measured(Path(folder), case, way)
            total = case.rows * case.sources
            print(
                f"| {way} | {total:,} | {case.ranks} | {case.sources} | {total * 100 / case.ranks / 1e6:.1f} | "
                f"{read:.1f} | {held:.0f} | {processes} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
