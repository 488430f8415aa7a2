"""What lies around a pipeline: open files, terminals, other builds of Python, the collector, and limits."""

import os
import subprocess
import tempfile
import time

import numpy as np
import pytest
from support import numbers, values

import streamlib as ds


class Records:
    def __init__(self, file, count):
        self.file, self.count = file, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        self.file.seek(index * 8)
        time.sleep(0.0001)  # for another worker to seek in
        return np.frombuffer(self.file.read(8), np.int64)[0]


OPENERS = {
    "r+b": lambda path, buffering: path.touch() or open(path, "r+b", buffering),  # noqa: SIM115
    "w+b": lambda path, buffering: open(path, "w+b", buffering),  # noqa: SIM115
    "a+b": lambda path, buffering: open(path, "a+b", buffering),  # noqa: SIM115
    "TemporaryFile": lambda _, buffering: tempfile.TemporaryFile(buffering=buffering),  # noqa: SIM115
    "NamedTemporaryFile": lambda _, buffering: tempfile.NamedTemporaryFile(buffering=buffering),  # noqa: SIM115
}


@pytest.mark.parametrize("left", ["written", "rewound", "read to its end"])
@pytest.mark.parametrize("buffering", [0, 64])
@pytest.mark.parametrize("kind", OPENERS)
def test_workers_do_not_share_the_offset_of_a_file_open_for_update(tmp_path, kind, buffering, left):
    with OPENERS[kind](tmp_path / "data", buffering) as file:
        for number in np.arange(301):
            file.write(number.tobytes())  # the last ones stay in the buffer
        source = Records(file, 301)
        if left != "written":
            source[0 if left == "rewound" else 300]
        position = file.tell()
        dataset = ds.GeneratorDataset(source, "x", shuffle=False, num_parallel_workers=3)
        assert values(dataset) == list(range(301))
        assert sorted(values(dataset.shuffle(9).map(abs))) == list(range(301))  # a pool inside a producer
        assert (file.tell(), file.seek(0, os.SEEK_END)) == (position, 301 * 8)


@pytest.mark.parametrize("way", ["write", "seek to the end", "descriptor", "program"])
@pytest.mark.parametrize("mode", ["w", "a", "w+", "a+"])
def test_workers_and_their_parent_all_add_to_a_log(tmp_path, mode, way):
    def logged(x):
        if way == "descriptor":
            os.write(log.fileno(), b"%d\n" % x)
        elif way == "program":
            subprocess.run(["echo", str(x)], stdout=log, check=True)
        else:
            if way == "seek to the end":
                log.seek(0, os.SEEK_END)
            log.write(f"{x}\n")
            log.flush()
        return x

    with open(tmp_path / "log", mode) as log:
        print(-1, file=log, flush=True)
        values(numbers(30).map(logged, num_parallel_workers=1 if way == "seek to the end" else 3))
        print(30, file=log)
    assert sorted(map(int, (tmp_path / "log").read_text().split())) == list(range(-1, 31))
