from types import SimpleNamespace

import numpy as np
import pytest

import streamlib
from streamlib.slots import InMemoryDataset, MultiSlotDataGenerator, Slot, check_slots

SLOTS = [Slot("label", "int64"), Slot("ids", "int32", lod_level=1), Slot("price", "float32")]
GOOD = [[1], [5, 6], [0.5]]


class ThirdLine(MultiSlotDataGenerator):
    """Good instances, and then the one under test."""

    def __init__(self, instance):
        self.instance = instance

    def generate_sample(self, line):
        return lambda: [named(GOOD), self.instance] if line == "c\n" else [named(GOOD)]


def named(values):
    return list(zip("wxyz", values, strict=False))


@pytest.fixture
def file(tmp_path):
    (tmp_path / "raw.txt").write_text("a\nb\nc\nd\n")
    return tmp_path / "raw.txt"


@pytest.fixture(params=[check_slots, InMemoryDataset()._check_use_var_with_data_generator], ids=["function", "method"])
def check(request):
    return request.param


@pytest.mark.parametrize(
    "instance",
    [
        named(GOOD),
        named([[True], np.arange(3), [np.float32(1), 2.0]]),
        named([(np.uint64(1),), [1], np.ones(2)]),
        None,
    ],
)
def test_instances_that_fit_pass(check, file, instance):
    assert check(SLOTS, ThirdLine(instance), file) is None


def test_a_zip_is_checked_like_a_list(check, file):
    assert check(SLOTS, ThirdLine(zip("abc", GOOD, strict=True)), file) is None
    with pytest.raises(ValueError, match="var_list = 3 vs data_generator = 2"):
        check(SLOTS, ThirdLine(zip("ab", GOOD, strict=False)), file)


@pytest.mark.parametrize(
    ("values", "kind", "phrase"),
    [
        ([[], [1]], ValueError, "var length mismatch error: var_list = 3 vs data_generator = 2"),
        ([*GOOD, [1]], ValueError, "var_list = 3 vs data_generator = 4"),
        ([[1], [], [1]], ValueError, "var length error: var x's length in data_generator is 0"),
        (
            [[1], [2], [0.5, 3]],
            TypeError,
            "var dtype mismatch error: var name = y, var type in var_list = float, "
            "while var in data_generator contains non-float value, which is [0.5, 3]",
        ),
        ([[1.0], [], [0.5]], TypeError, "var name = w, var type in var_list = int, while"),
        ([[1], ["2"], [0.5]], TypeError, "contains non-int value, which is ['2']"),
        ([1, [2], [0.5]], TypeError, "the values of slot 'w' must be in list type, got 1"),
    ],
)
def test_the_first_fault_is_raised_with_its_place(check, file, values, kind, phrase):
    with pytest.raises(kind, match=r"raw\.txt', line 3: ") as caught:
        check(SLOTS, ThirdLine(named(values)), file)
    assert phrase in str(caught.value)


def test_other_dtypes_take_any_value(file):
    assert check_slots([*SLOTS[:2], Slot("price", "float64")], ThirdLine(named([[1], [2], ["x"]])), file) is None


@pytest.mark.parametrize("dtype", ["paddle.float32", "VarType.FP32", "DataType.FLOAT32"])
def test_paddle_variables_stand_in_for_slots(file, dtype):
    with pytest.raises(TypeError, match="non-float"):
        check_slots([*SLOTS[:2], SimpleNamespace(dtype=dtype)], ThirdLine(named([[1], [2], [3]])), file)


def test_an_error_in_the_generator_keeps_its_type_and_gains_the_line(file):
    class Fails(MultiSlotDataGenerator):
        def generate_sample(self, line):
            return lambda: [{"a\n": named(GOOD)}[line]]

    with pytest.raises(KeyError, match=r"raw\.txt', line 2"):
        check_slots(SLOTS, Fails(), file)


def test_bad_arguments_are_refused(file):
    with pytest.raises(TypeError, match="must be an instance"):
        check_slots(SLOTS, ThirdLine, file)
    with pytest.raises(TypeError, match="must be a Slot"):
        check_slots(["label"], ThirdLine(None), file)


def test_a_slots_shape_is_that_of_one_instance():
    assert Slot("a", streamlib.dtype.float32, [-1, 2, 3]) == Slot("a", np.float32, (2, 3), 0)
    slot = Slot("a", "int64")
    assert (slot.name, slot.dtype, slot.shape, slot.lod_level) == ("a", np.int64, (1,), 0)


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [
        ((1, "int64"), TypeError),
        (("a", "whole"), TypeError),
        (("a", "int64", 3), TypeError),
        (("a", "int64", [2, -1]), ValueError),
        (("a", "int64", [1], -1), ValueError),
    ],
)
def test_a_bad_slot_is_refused(arguments, kind):
    with pytest.raises(kind):
        Slot(*arguments)
