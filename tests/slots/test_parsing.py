import gzip
import io
import os
import random
import struct
from contextlib import redirect_stdout

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import debug_mode, until_fault

import streamlib as ds
from streamlib._base.errors import BadRow, BadValue
from streamlib._data.columns import Bytes
from streamlib.slots import InMemoryDataset, MultiSlotDataGenerator, QueueDataset, Slot, ranges, text_format
from streamlib.slots.layout import KERNELS, Layout
from streamlib.slots.parser import parse_line

IDS = st.integers(-(2**63), 2**64 - 1) | st.integers(0, 9)
FLOATS = st.floats(-3e38, 3e38) | st.floats(width=32, allow_nan=False)


@st.composite
def declared_instances(draw):
    forms = draw(st.lists(st.tuples(st.sampled_from(["int64", "float32"]), st.integers(0, 3)), min_size=1, max_size=4))
    declared = [Slot(f"s{at}", dtype, [width or 1], int(not width)) for at, (dtype, width) in enumerate(forms)]
    lists = [
        st.lists(IDS if dtype == "int64" else FLOATS, min_size=width or 1, max_size=width or 4)
        for dtype, width in forms
    ]
    return declared, draw(st.lists(st.tuples(*lists), min_size=1, max_size=7))


class Given(MultiSlotDataGenerator):
    def __init__(self, instances):
        self.instances = instances

    def generate_sample(self, line):
        return lambda: ([(f"s{at}", values) for at, values in enumerate(instance)] for instance in self.instances)


@pytest.mark.slow_except("kernels-InMemoryDataset")
@settings(max_examples=15, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
@given(case=declared_instances())
def test_instances_come_back_through_text_and_without_it(slots, either_parser, kind, case):
    declared, instances = case
    with redirect_stdout(io.StringIO()) as text:
        Given(instances).run_from_memory()

    def delivered(slot, value):
        return float(np.float32(str(value))) if slot.dtype == np.float32 else (value + 2**63) % 2**64 - 2**63

    expected = [
        tuple([delivered(slot, value) for value in values] for slot, values in zip(declared, instance, strict=True))
        for instance in instances
    ]
    lines, one_line = slots.files(text.getvalue(), "x\n")
    with debug_mode():
        assert slots.instances(slots.dataset(kind, [lines], use_var=declared, batch_size=3)) == expected
        direct = slots.dataset(kind, [one_line], use_var=declared, pipe_command=Given(instances))
        assert slots.instances(direct) == expected


def with_kernel(layout, lines):
    """The records, or at a fault its message, and how many lines the kernel has left to the plain parser."""
    found, doubted = [], []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(KERNELS, "_open", True)
        patch.setattr(text_format, "parse_line", lambda *given: doubted.append(1) or parse_line(*given))
        try:
            for (records,) in text_format.SlotFormat([], layout).parse(Bytes.of(lines)):
                found += records.pieces()
        except BadRow as bad:
            found.append(str(bad))
    return found, len(doubted)


@pytest.mark.parametrize("drop_zeros", [False, True])
def test_mutated_lines_give_the_plain_parsers_result_or_its_error(slots, drop_zeros):
    layout = Layout([*slots.SLOTS, Slot("weights", "float32", lod_level=1)], ["ins_id"], drop_zeros)
    good = b"1 key_1 1 18446744073709551615 3 0 -9223372036854775808 10000000000000000000 2 -1.5e-7 .25 2 1e-6 0.0\n"
    extras = [bytes([byte]) for byte in b"0123456789 \t\r\x0b\0.-+eEx/:\xff"] + ["é".encode(), b"nan", b"9" * 9, b""]
    draw, accepted = random.Random(1), 0
    for _ in range(2500):
        line = bytearray(good[:-1])
        for _ in range(draw.randint(1, 3)):
            at = draw.randrange(len(line) + 1)
            line[at : at + draw.choice([0, 1, 1, 2, 20, 200])] = draw.choice(extras)
        lines = [good, bytes(line) + b"\n"][:: draw.choice([1, -1])]
        expected = []
        try:
            expected.extend(parse_line(layout, each) for each in lines)
            accepted += 1
        except BadValue as error:
            expected.append(str(error))
        assert with_kernel(layout, lines)[0] == expected, lines
    assert accepted > 100


def test_floats_round_as_numpy_rounds_them_and_the_kernel_reads_the_usual_ones():
    draw, layout = random.Random(2), Layout([Slot("x", "float32")], [], False)
    usual = [form % (draw.uniform(-1, 1) * 10 ** draw.randint(-9, 9)) for form in ["%r", "%.6f", "%.18e"] * 1000]
    lower = np.array([draw.randrange(1, 0x7F000000) for _ in range(1000)], np.uint32)
    halfway = (lower.view(np.float32).astype(float) + (lower + 1).view(np.float32)) / 2
    hard = [form % value for value in halfway.tolist() for form in ("%r", "%.15e", "%.18e", "%.40e")]
    hard += ["16777217", "-0.0", "1e-46", "1e-400", "3.4028235e38", "+1", "5.", "inf", "-inf", "nan", "0" * 30 + "1"]
    for texts in (hard, usual):
        found, doubted = with_kernel(layout, [f"1 {text}\n".encode() for text in texts])
        assert found == [np.float32(text).tobytes() for text in texts]
    assert doubted == 0


def test_the_kernel_reads_ids_of_every_length():
    ids = [2**64 - 1, -(2**63), *(10**digits - step for digits in range(20) for step in (0, 1))]
    found = with_kernel(Layout([Slot("x", "int64")], [], False), [f"1 {each}\r\n".encode() for each in ids])
    assert found == ([struct.pack("<Q", each % 2**64) for each in ids], 0)


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        ("1 7 1 x 2 1 2", "slot 'ids' holds 'x', which is not an integer"),
        ("1 7 1 1.0 2 1 2", "slot 'ids' holds '1.0'"),
        ("1 7 1 18446744073709551616 2 1 2", "slot 'ids' holds '18446744073709551616', which is outside"),
        ("1 7 1 28446744073709551617 2 1 2", "which is outside"),
        ("1 7 1 -9223372036854775809 2 1 2", "which is outside"),
        ("1 7 0 2 1,5 2", "slot 'price' holds '1,5', which is not a number"),
        ("1 7 0 2 1e39 2", "slot 'price' holds '1e39', which is outside"),
        ("1 7 1 3", "the line ends before slot 'price'"),
        ("1 7 0 2 1 2 9", "follow the last slot, 'price'"),
        ("1 7 0 3 1 2 3", "slot 'price' is dense with shape [2], so it takes 2 value(s), got 3"),
        ("1 7 99999999 1 2", "slot 'ids' has the count 99999999, but only 2"),
        ("1 7 -1 2 1 2", "slot 'ids' must begin with the number of its values, got '-1'"),
    ],
)
def test_a_fault_names_file_line_and_slot_after_the_batches_before_it(slots, either_parser, line, phrase):
    paths = slots.files(slots.text([0]), slots.text([1]) + f"\n{line}\n" + slots.text([2]))
    with debug_mode():
        got, error = until_fault(slots.dataset(QueueDataset, paths, batch_size=1))
        with pytest.raises(ds.PipelineError) as loading:
            slots.dataset(InMemoryDataset, paths)
    assert got == [[[0]], [[1]]]
    assert f"{paths[1]}', line 3: " in str(error) and phrase in str(error)
    assert str(loading.value) == str(error)


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\n \n" + text.replace("\n", "  \n\t\n\n") + " ",
        lambda text: " " + text.replace(" ", "\t ").rstrip(),
        lambda text: "\ufeff" + text,
    ],
)
def test_line_ends_spaces_and_blank_lines(slots, either_parser, kind, respell):
    with debug_mode():
        dataset = slots.dataset(kind, slots.files("", respell(slots.text(range(6)))))
        assert slots.instances(dataset) == list(map(slots.instance, range(6)))


@pytest.mark.parametrize("size", [1, 7, 16, 17, 100])
def test_ranges_of_any_size_own_each_line_once(slots, monkeypatch, size):
    monkeypatch.setattr(ranges, "RANGE_BYTES", size)
    monkeypatch.setattr("streamlib.slots.loading.instances", None)  # the ordinary way must not be needed
    paths = slots.files(slots.text(range(20)).replace("\n", "\r\n \n", 5), "", slots.text(range(20, 30)).rstrip())
    assert slots.labels(slots.dataset(InMemoryDataset, paths, thread_num=2)) == list(range(30))


def test_a_compressed_file(slots, kind, tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(slots.text([5, 6]).encode()))
    assert slots.labels(slots.dataset(kind, [*slots.files(slots.text([4])), tmp_path / "a.gz"])) == [4, 5, 6]


def test_another_encoding(slots, kind):
    paths = slots.files(slots.text([4, 5]).encode("utf-16"))
    with pytest.raises(ds.PipelineError, match="pass encoding='utf-16'"):
        slots.batches(slots.dataset(kind, paths))
    assert slots.labels(slots.dataset(kind, paths, encoding="utf-16")) == [4, 5]
    with pytest.raises(ValueError, match="iconv"):
        slots.dataset(kind, paths, encoding="utf-16", pipe_command="sort")


def test_zeros_are_dropped_only_on_request(slots, either_parser):
    declared = [Slot("ids", "int64", lod_level=1), Slot("w", "float32", lod_level=1), Slot("dense", "int64")]
    paths = slots.files("3 5 0 7 2 1e-7 2 1 0\n2 0 0 1 -0.0 1 0\n0 0 1 0\n")
    with debug_mode():
        kept, dropped = (slots.dataset(InMemoryDataset, paths, use_var=declared, drop_zeros=on) for on in (False, True))
        assert [row[0] for row in slots.instances(kept)] == [[5, 0, 7], [0, 0], []]
        assert slots.instances(dropped) == [([5, 7], [2], [0]), ([0], [0], [0]), ([], [], [0])]


def test_ids_and_content(slots, either_parser, kind):
    paths = slots.files("1 a 1 第一 " + slots.text([1]) + "1 abcdefgh 1 x:y " + slots.text([2]))
    with debug_mode():
        dataset = slots.dataset(kind, paths, parse_ins_id=True, parse_content=True)
        assert dataset.get_col_names() == ["ins_id", "content", "label", "ids", "price"]
        assert slots.instances(dataset) == [("a", "第一", *slots.instance(1)), ("abcdefgh", "x:y", *slots.instance(2))]


def test_runs_of_digits_of_every_length_are_read_whole_or_refused():
    ids, floats = (Layout([Slot("x", dtype, lod_level=1)], [], False) for dtype in ("int64", "float32"))
    draw = random.Random(3)
    tokens = ["".join(draw.choices("0123456789", k=digits)) for digits in range(1, 41) for _ in range(10)]
    tokens += [str(edge + step) for edge in (10**19, 1844 * 10**16, 2**64, 1845 * 10**16) for step in (-1, 0)]
    for token in [*tokens, *("000" + each for each in tokens), "1x", "-", "--1"]:
        (found,), _ = with_kernel(ids, [f"3 7 {token} 7\n".encode()])
        if token.isdigit() and int(token) < 2**64:
            assert found == struct.pack("<I3Q", 3, 7, int(token), 7)
        else:
            assert found.startswith("slot 'x' holds")
    for token in tokens:
        point = draw.randint(0, min(len(token), 38))
        text = f"{token[:point]}.{token[point:]}"
        assert with_kernel(floats, [f"3 7 {text} 7\n".encode()])[0] == [struct.pack("<I3f", 3, 7, np.float32(text), 7)]


def test_lines_of_every_length_are_found(slots):
    lines = [b"x" * size + b"\n" for size in [*range(200), *[0] * 40_000, 130]]
    assert text_format.lines_of(bytearray().join(lines), 1, None).records.pieces() == lines


def test_a_pipe_in_place_of_a_file_is_named(slots, kind, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(ds.PipelineError, match="it is a pipe"):
        slots.batches(slots.dataset(kind, [pipe]))
