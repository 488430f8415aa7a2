"""A format can warn while it splits and while it parses."""

import warnings

import pytest

import streamlib as sl
from streamlib._io.records import Notice
from streamlib._sources.files.dataset import FileDataset
from streamlib._sources.text_file import TextFormat


class Wary(TextFormat):
    def split(self, path, mark=None):
        for chunk in super().split(path, mark):
            yield chunk._replace(notices=[Notice("split", "split saw it.", int(chunk.locations[1]))])

    def parse(self, records):
        yield from super().parse(records)
        for row, record in enumerate(records.pieces()):
            if record.startswith(b"odd"):
                yield Notice("parse", "parse saw it.", row)


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("shuffle", [False, sl.Shuffle.BLOCKS])
def test_each_cause_is_told_once_with_its_place(tmp_path, workers, shuffle):
    (path := tmp_path / "a.txt").write_text("one\ntwo\nodd\nfour\n")
    dataset = FileDataset([str(path)], Wary("utf-8"), None, workers, shuffle)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [len(list(dataset)) for _ in range(2)] == [4, 4]
    assert [str(found.message) for found in caught if found.category is sl.PipelineWarning] == [
        f"In file {str(path)!r}, line 2: split saw it.",
        f"In file {str(path)!r}, line 3: parse saw it.",
    ]
