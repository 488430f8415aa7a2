import io
import subprocess
import sys

import numpy as np
import pytest

from streamlib.slots import MultiSlotDataGenerator, MultiSlotStringDataGenerator


class Numbers(MultiSlotDataGenerator):
    """One instance for each number on a line, and None for a dash."""

    def __init__(self):  # without the base class's
        self.lines = []

    def generate_sample(self, line):
        self.lines.append(line)
        return lambda: (None if word == "-" else [("n", [int(word)])] for word in (line or "7 8").split())


class Sized(Numbers):
    def generate_batch(self, samples):
        return lambda: (sample + [("batch", [len(samples)])] for sample in samples)


@pytest.fixture
def run(monkeypatch, capsys):
    def run(generator, text):
        monkeypatch.setattr(sys, "stdin", io.StringIO(text))
        generator.run_from_stdin()
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("container", [list, tuple, lambda pairs: zip(*zip(*pairs, strict=True), strict=True)])
def test_a_line_holds_each_slots_count_and_values(container):
    instance = container([("ids", [40, -2, 2**64 - 1]), ("price", [0.1, 1e-07, 3]), ("seen", [True])])
    assert MultiSlotDataGenerator()._gen_str(instance) == "3 40 -2 18446744073709551615 3 0.1 1e-07 3 1 True\n"


def test_strings_are_written_as_they_are():
    instance = zip("abc", [["007", "1e3"], [], ("x",)], strict=True)
    assert MultiSlotStringDataGenerator()._gen_str(instance) == "2 007 1e3 0 1 x\n"


def test_lines_keep_their_newline_and_none_is_skipped(run):
    generator = Numbers()
    assert run(generator, "1 - 2\n\n3") == "1 1\n1 2\n1 3\n"
    assert generator.lines == ["1 - 2\n", "\n", "3"]


def test_batches_span_lines_and_the_last_is_short(run):
    generator = Sized()
    generator.set_batch(2)
    assert run(generator, "1 - 2 3\n4\n5\n") == "1 1 1 2\n1 2 1 2\n1 3 1 2\n1 4 1 2\n1 5 1 1\n"
    assert run(Sized(), "0\n" * 33) == "1 0 1 32\n" * 32 + "1 0 1 1\n"


def test_run_from_memory_asks_once_with_none(capsys):
    generator = Numbers()
    generator.run_from_memory()
    assert (capsys.readouterr().out, generator.lines) == ("1 7\n1 8\n", [None])


@pytest.mark.parametrize("earlier", [[], [[("a", [1])]]])
@pytest.mark.parametrize(
    ("instance", "phrase"),
    [
        ({"a": [1]}, "must be in list or tuple type"),
        ([(3, [1])], "must be in str type"),
        ([("a", (1,))], "must be in list type"),
        ([("a", [])], "the elements of each field can not be empty"),
        ([("a", [1, "2"])], "must be in int or float"),
        ([("a", [np.int64(1)])], "must be in int or float"),
    ],
)
def test_a_bad_instance_is_refused(earlier, instance, phrase):
    generator = MultiSlotDataGenerator()
    for good in earlier:
        generator._gen_str(good)
    with pytest.raises(ValueError, match=phrase):
        generator._gen_str(instance)


def test_every_instance_has_the_slots_of_the_first():
    generator = MultiSlotDataGenerator()
    generator._gen_str([("a", [1]), ("b", [2])])
    with pytest.raises(ValueError, match="the complete field set of two given line are inconsistent"):
        generator._gen_str([("a", [1])])
    with pytest.raises(ValueError, match=r"the field name of two given line are not match: slot 1 was 'b'"):
        generator._gen_str([("a", [1]), ("c", [2])])
    assert MultiSlotDataGenerator()._gen_str([("other", [1])]) == "1 1\n"


def test_a_slot_that_has_held_a_float_is_no_longer_checked():
    generator = MultiSlotDataGenerator()
    with pytest.raises(ValueError, match="must be in int or float"):
        MultiSlotDataGenerator()._gen_str([("a", [0.5, "x"])])
    generator._gen_str([("a", [1]), ("b", [1])])
    assert generator._gen_str([("a", [0.5, np.float32(2)]), ("b", [1])]) == "2 0.5 2.0 1 1\n"
    assert generator._gen_str([("a", [np.int8(3)]), ("b", [1])]) == "1 3 1 1\n"
    with pytest.raises(ValueError, match="slot 'b' must be in int or float"):
        generator._gen_str([("a", [1]), ("b", [np.int8(3)])])


def test_mistakes_in_the_protocol_are_named():
    class Yields(MultiSlotDataGenerator):
        def generate_sample(self, line):
            yield [("a", [1])]

    with pytest.raises(NotImplementedError, match="must override generate_sample"):
        MultiSlotStringDataGenerator().run_from_memory()
    with pytest.raises(TypeError, match="generate_sample must return a function"):
        Yields().run_from_memory()
    with pytest.raises(ValueError, match="batch_size"):
        Yields().set_batch(0)


def test_a_script_works_in_a_pipe_and_loads_nothing_heavy():
    script = """
import sys
from streamlib.slots import MultiSlotStringDataGenerator

class Words(MultiSlotStringDataGenerator):
    def generate_sample(self, line):
        return lambda: [[("words", line.split())]]

Words().run_from_stdin()
assert not {"llvmlite", "numba", "pyarrow", "torch", "cv2"} & set(sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], input=b"4 5\r\n6") == b"2 4 5\n1 6\n"
