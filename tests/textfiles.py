"""Shared by the tests of the readers of text files."""

import bz2
import gzip
import lzma
import warnings

import pyarrow as pa
import pytest

import streamlib

COMPRESSORS = {
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


def write(folder, content, name="data.csv"):
    """A file with exactly these bytes, or this text as UTF-8, compressed as its name says."""
    path = folder / name
    data = content.encode() if isinstance(content, str) else content
    path.write_bytes(COMPRESSORS.get(path.suffix.lower(), bytes)(data))
    return path


def each_row(dataset):
    with dataset.create_tuple_iterator(num_epochs=1, output_numpy=True) as iterator:
        for row in iterator:
            yield [value.tolist() if hasattr(value, "tolist") else value for value in row]


def rows(dataset):
    return list(each_row(dataset))


def first(dataset):
    with dataset.create_dict_iterator(num_epochs=1, output_numpy=True) as iterator:
        return next(iterator)


def rows_and_fault(dataset):
    """The rows that arrive before the dataset fails, and the message."""
    found = []
    with pytest.raises(streamlib.PipelineError) as caught:
        found.extend(each_row(dataset))
    return found, str(caught.value)


def fault(dataset):
    return rows_and_fault(dataset)[1]


def told(make, *arguments, **keywords):
    """The rows of the dataset that `make` gives, and the warnings from making and reading it."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        found = rows(make(*arguments, **keywords))
    return found, [str(each.message) for each in caught if each.category is streamlib.PipelineWarning]
