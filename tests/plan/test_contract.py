"""A step that leaves out a part of the contract, or does not keep to it, gets an error that names the part."""

import numpy as np
import pytest
from support import numbers

import streamlib as ds
from streamlib._base.errors import BadRow
from streamlib._graph.contract import Code, Rows, Step, Where
from streamlib._graph.recipe import Recipe
from streamlib._sources.files.dataset import FileDataset
from streamlib._sources.text_file import TextFormat

STATED = {
    "label": "new",
    "rows": Rows.ONE,
    "where": Where.ANYWHERE,
    "code": Code.BUILT_IN,
    "recipe": lambda self: Recipe("new"),
    "apply": lambda self, block, context: iter([block]),
}


def run(parts):
    ds.config.set_debug_mode(True)
    return [int(x) for (x,) in numbers(4)._then(type("New", (Step,), parts)())]


def test_a_whole_step_runs():
    assert run(STATED) == [0, 1, 2, 3]


@pytest.mark.parametrize("part", STATED)
def test_a_part_that_is_left_out_is_named(part):
    with pytest.raises(TypeError, match=rf"New .*\b{part}\b"):
        run({name: value for name, value in STATED.items() if name != part})


@pytest.mark.parametrize(
    ("result", "phrase"),
    [
        (lambda block: block.holding([block.origin] * 2), r"2 column\(s\), but its `columns` are"),
        (lambda block: block.holding([block.origin.tolist()]), "a list for"),
        (lambda block: block.holding([np.repeat(block.origin, 2)]), r"8 value\(s\) of .* for 4 row"),
        (lambda block: block[1:], r"3 row\(s\) for 4, but its `rows` is ONE"),
    ],
)
def test_a_result_that_is_not_as_stated_is_refused(result, phrase):
    with pytest.raises(TypeError, match=f"new yielded {phrase}"):
        run(STATED | {"apply": lambda self, block, context: iter([result(block)])})


def test_the_rows_before_a_bad_one_cannot_be_skipped_with_it():
    def apply(self, block, context):
        raise BadRow(2, "it is bad.")

    ds.config.set_error_samples_mode(ds.config.ErrorSamplesMode.SKIP)
    with pytest.raises(TypeError, match="all the rows before it"):
        run(STATED | {"apply": apply})


@pytest.mark.parametrize("gives_marks", [True, False])
def test_a_format_that_cannot_start_at_a_mark_is_refused(gives_marks, tmp_path):
    class Careless(TextFormat):
        def split(self, path, mark=None):
            return (chunk if gives_marks else chunk._replace(mark=None) for chunk in super().split(path))

    (tmp_path / "a.txt").write_text(("x" * 99_999 + "\n") * 30)
    ds.config.set_debug_mode(True)
    iterator = FileDataset([str(tmp_path / "a.txt")], Careless(), shuffle=False).batch(1).create_tuple_iterator()
    with pytest.raises(TypeError, match=r"Careless\.split must give each chunk a mark, and start at"):
        for _ in range(25):
            next(iterator)
        iterator.load_state_dict(iterator.state_dict())
        next(iterator)
