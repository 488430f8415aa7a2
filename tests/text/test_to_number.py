import math
import random

import numpy as np
import pytest

import streamlib
from streamlib._base.randomness import Draws
from streamlib._data.columns import Bytes, Text
from streamlib.text import ToNumber

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float16", "float32", "float64"]


def refusal(kind, text):
    """The message, which must not depend on how many values are converted along with the bad one."""
    messages = set()
    for value in (text, ["1"] * 99 + [text]):
        with pytest.raises(RuntimeError) as caught:
            ToNumber(kind)(value)
        messages.add(str(caught.value))
    (message,) = messages
    return message


@pytest.mark.parametrize(
    "value",
    ["12", b"12", np.array("12"), [["12"], ["12"]], np.full((2, 40), b"12"), np.array([b"12"], object), []],
    ids=range(7),
)
def test_the_shape_is_kept(value):
    result = ToNumber(streamlib.int16)(value)
    assert type(result) is np.ndarray
    assert (result.dtype, result.shape) == (np.int16, np.shape(value))
    assert (result == 12).all()


@pytest.mark.parametrize("kind", INTEGERS)
def test_integers_are_exact_up_to_their_limits(kind):
    least, most = np.iinfo(kind).min, np.iinfo(kind).max
    for times in (1, 20):
        assert ToNumber(kind)([str(least), f" +{most} ", "0" * 30] * times).tolist() == [least, most, 0] * times
    for text in (str(least - 1), str(most + 1), "9" * 50):
        assert f"string input {text} will be out of bounds if cast to {kind}. " in refusal(kind, text)
        assert f"The valid range is: [{least}, {most}]." in refusal(kind, text)


@pytest.mark.parametrize("kind", FLOATS)
def test_floats(kind):
    most = np.finfo(kind).max
    texts = ["-1.5", " 2e2\n", ".25", "3.", "0x10", "1e-999", "0.1", repr(float(most)), "NaN"]
    expected = np.array([-1.5, 200, 0.25, 3, 16, 0, 0.1, most, math.nan], kind)
    result = ToNumber(kind)(texts)
    assert result.dtype == kind
    np.testing.assert_array_equal(result, expected)
    for text in ("inf", "-Infinity", "1.8e308", "-0x1p9999"):
        assert f"string input {text} will be out of bounds if cast to {kind}" in refusal(kind, text)


def test_the_edges_of_the_narrow_floats():
    for text in ("65505", "-1e39", "inf"):
        assert "outside of valid float16 range" in refusal("float16", text)
    assert ToNumber("float32")("3.4028235e38") == np.finfo(np.float32).max
    assert "out of bounds" in refusal("float32", "3.4028236e38")
    with np.errstate(all="raise"):
        assert not ToNumber("float32")(["1e-50"] * 40).any()


@pytest.mark.parametrize("text", ["", " ", "seven", "12abc", "1_0", "1 2", "+", "+-1", "１２", "1,5", "nan(1)"])
def test_the_whole_text_must_be_a_number(text):
    assert f'it is invalid to convert "{text}" to a number' in refusal("int32", text)
    assert f'it is invalid to convert "{text}" to a number' in refusal("float32", text)
    assert f'It is invalid to convert "{text}" to an unsigned integer' in refusal("uint8", text)


def test_what_only_integers_refuse():
    for text in ("1.0", "1e2", "0x10", "nan"):
        assert "invalid to convert" in refusal("int32", text)
    assert "out of bounds" in refusal("uint8", "-0")
    assert "out of bounds" in refusal("int64", "9" * 5000)


def test_bad_arguments():
    for kind, name in [(streamlib.bool_, "Bool"), (streamlib.string, "String"), (np.complex64, "Complex64")]:
        with pytest.raises(TypeError, match=f"data_type: {name} is not numeric data type"):
            ToNumber(kind)
    with pytest.raises(TypeError, match="is not of type"):
        ToNumber("number")


def test_bad_input():
    convert = ToNumber(np.int32)
    with pytest.raises(RuntimeError, match="can only accept one tensor"):
        convert("1", "2")
    for ragged in ([["1"], ["2", "3"]], [np.array(["1"]), np.array(["2", "3"])]):
        with pytest.raises(TypeError, match="cannot be converted into tensor"):
            convert(ragged)
    for value in (5, np.arange(3), ["1", 2], None):
        with pytest.raises(RuntimeError, match="input should be string datatype"):
            convert(value)
    assert "invalid to convert" in refusal("int32", b"\xff")


@pytest.mark.parametrize("kind", INTEGERS + FLOATS)
def test_a_whole_column_gives_what_its_rows_give(kind):
    rng, convert, taken = random.Random(kind), ToNumber(kind), 0
    scraps = [*"0123456789" * 3, *"+-.eExX \t\n_(", "inf", "nan", "0" * 20, "16777217", "\xa0"]
    for _ in range(400):
        texts = ["".join(rng.choices(scraps, k=rng.randrange(5))) for _ in range(2)]
        form = rng.choice([Text.of_strings(texts), Bytes.of([text.encode() for text in texts]), np.array(texts)])
        if (column := convert._column(Draws(0), form)) is not None:
            assert column.tobytes() == convert(texts).tobytes(), texts
            taken += 1
    assert taken > 10
    assert convert._column(Draws(0), Bytes.of([b"\xff"])) is None


@pytest.mark.parametrize("kind", ["U", "S"])
def test_in_a_map_a_fault_comes_after_the_rows_before_it(kind):
    texts = np.array([*map(str, range(-50, 200))], kind)
    dataset = streamlib.NumpySlicesDataset({"n": texts}, shuffle=False).map(ToNumber(streamlib.int8), ["n"])
    found = []
    with pytest.raises(streamlib.PipelineError, match="string input 128 will be out of bounds"):
        found.extend(number for (number,) in dataset)
    assert found == list(range(-50, 128))
    assert {(number.dtype.name, number.shape) for number in found} == {("int8", ())}


def test_on_the_lines_of_a_file(tmp_path):
    path = tmp_path / "numbers.txt"
    path.write_text("".join(f"{index / 4}\n" for index in range(1000)))
    dataset = streamlib.TextFileDataset(path, shuffle=False).map(ToNumber(streamlib.float32)).batch(1000)
    assert [batch.tolist() for (batch,) in dataset] == [[index / 4 for index in range(1000)]]
