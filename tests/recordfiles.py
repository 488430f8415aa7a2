"""Plain files of numbered records in every format, for the tests of reading by reference."""

import time

import psutil
from released import inputs
from support import debug_mode, exact, rows

import streamlib as ds

FORMATS = {
    "txt": (inputs.text, ds.TextFileDataset),
    "csv": (inputs.csv, lambda files, **options: ds.CSVDataset(files, column_defaults=[0, ""], **options)),
    "jsonl": (inputs.jsonl, ds.JSONLinesDataset),
    "json": (inputs.clue, ds.CLUEDataset),
    "tfrecord": (inputs.tfrecord, ds.TFRecordDataset),
    "tar": (inputs.tar, ds.WebDataset),
}


def source(folder, kind, *counts, pad=0):
    """Writes a file with each number of rows. Returns what makes datasets of them, which has their `paths`."""
    encode, dataset = FORMATS[kind]
    paths, first = [folder / f"{number}.{kind}" for number in range(len(counts))], 0
    for path, count in zip(paths, counts, strict=True):
        path.write_bytes(encode(range(first, first + count), pad))
        first += count

    def make(**options):
        return dataset(paths, **options)

    make.paths = paths
    return make


def settle():
    """Until then, a file's times do not show that it is unchanged, and so a sample of it is read."""
    time.sleep(0.03)


def read(dataset, **arguments):
    """One epoch on this thread, with each row as text that is equal only if the row is."""
    with debug_mode():
        return [repr(exact(row)) for row in rows(dataset, **arguments)]


def bytes_read(work):
    """By this process, in debug mode."""
    before = psutil.Process().io_counters().read_chars
    with debug_mode():
        work()
    return psutil.Process().io_counters().read_chars - before


def first_row(dataset, state=None):
    with dataset.create_tuple_iterator(num_epochs=1, output_numpy=True) as iterator:
        if state:
            iterator.load_state_dict(state)
        return next(iterator)


def state_after(dataset, steps):
    with debug_mode(), dataset.create_tuple_iterator(num_epochs=1, output_numpy=True) as iterator:
        for _ in range(steps):
            next(iterator)
        return iterator.state_dict()


def rest(dataset, state):
    with debug_mode(), dataset.create_tuple_iterator(num_epochs=1, output_numpy=True) as iterator:
        iterator.load_state_dict(state)
        return [repr(exact(row)) for row in iterator]
