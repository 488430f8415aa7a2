"""Times remote Parquet against pyarrow over `fsspec.open`: `tools/loopback python tools/remote_benchmark.py`.

A server in another process waits 30 ms before each reply. Each reader runs in a process of its own and first reads a
small file, untimed. Then opening the files and one whole epoch are timed. The readers take turns, and the medians of
their seconds are shown, with the CPU time, the requests and the bytes of the last round.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import streamlib as ds

DELAY, BATCH, COLUMNS = 0.03, 4096, 40
CASES = {  # files, rows in each, rows in a row group, columns that are read
    "one file, row groups of 2 MB": (1, 400_000, 6250, None),
    "one file, row groups of 64 MB": (1, 400_000, 200_000, None),
    "one file, 3 columns of 40": (1, 400_000, 6250, ["0", "1", "20"]),
    "16 files, row groups of 2 MB": (16, 25_000, 6250, None),
}


def streamlib(urls: list[str], columns: list[str] | None) -> float:
    dataset = ds.ParquetDataset(urls, columns, shuffle=False).batch(BATCH)
    return sum(batch[0].sum() for batch in dataset.create_tuple_iterator(num_epochs=1, output_numpy=True))


def pyarrow_batches(urls: list[str], columns: list[str] | None) -> float:
    total = 0
    for url in urls:
        with fsspec.open(url) as file:
            for batch in pq.ParquetFile(file).iter_batches(BATCH, columns=columns):
                arrays = [column.to_numpy() for column in batch.columns]
                total += arrays[0].sum()
    return total


def pyarrow_table(urls: list[str], columns: list[str] | None) -> float:
    """It holds a whole file in memory."""
    total = 0
    for url in urls:
        with fsspec.open(url) as file:
            for batch in pq.read_table(file, columns=columns).to_batches(BATCH):
                arrays = [column.to_numpy() for column in batch.columns]
                total += arrays[0].sum()
    return total


READERS = {reader.__name__: reader for reader in (streamlib, pyarrow_batches, pyarrow_table)}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments: object) -> None:
        pass

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        time.sleep(DELAY)
        path = Path(self.server.folder, Path(self.path).name)
        size, asked = path.stat().st_size, re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        start, stop = (int(asked[1]), min(int(asked[2]) + 1, size)) if asked else (0, size)
        if path.name != "small":
            self.server.sent.append((stop - start) * (self.command == "GET"))
        self.send_response(206 if asked else 200)
        self.send_header("Content-Length", str(stop - start))
        if asked:
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{size}")
        self.end_headers()
        if self.command == "GET":
            with open(path, "rb") as file:
                self.connection.sendfile(file, start, stop - start)

    do_HEAD = do_GET


class Server(ThreadingHTTPServer):
    request_queue_size = 256


def write(path: Path, rows: int, group: int) -> float:
    """Returns the sum of the first column."""
    table = pa.table({str(name): np.random.default_rng(name).random(rows) for name in range(COLUMNS)})
    pq.write_table(table, path, row_group_size=group, use_dictionary=False)
    return table["0"].to_numpy().sum()


def measure(reader: str, root: str, case: str) -> None:
    files, _, _, columns = CASES[case]
    READERS[reader]([f"{root}/small"], columns)
    began, used = time.perf_counter(), sum(os.times()[:4])
    total = READERS[reader]([f"{root}/{number}" for number in range(files)], columns)
    print(json.dumps([time.perf_counter() - began, sum(os.times()[:4]) - used, total]))


def compare(rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder, Server(("127.0.0.1", 0), Handler) as server:
        server.folder, server.sent = folder, []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        write(Path(folder, "small"), 100, 100)
        for case, (files, rows, group, _) in CASES.items():
            expected = sum(write(Path(folder, str(number)), rows, group) for number in range(files))
            seconds, traffic = {reader: [] for reader in READERS}, {}
            for reader in [*READERS] * rounds:
                server.sent.clear()
                command = [sys.executable, __file__, "--one", reader, f"http://127.0.0.1:{server.server_port}", case]
                taken, cpu, total = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
                if not np.isclose(total, expected, rtol=1e-9):
                    sys.exit(f"{reader} has read other rows: their sum is {total}, not {expected}.")
                seconds[reader].append(taken)
                traffic[reader] = f"{cpu:5.2f} s of CPU {len(server.sent):4} requests {sum(server.sent) / 1e6:7.1f} MB"
            print(case)
            for reader in READERS:
                print(f"  {reader:16} {statistics.median(seconds[reader]):6.2f} s {traffic[reader]}", flush=True)
        server.shutdown()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    measure(*arguments.one) if arguments.one else compare(arguments.rounds)
