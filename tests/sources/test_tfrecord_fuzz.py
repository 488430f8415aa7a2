"""Random and mutated Examples: the plain decoder, the kernels and the protobuf library must agree."""

import os
import random
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from tfrecords import entry, framed, oracle, plain, sized, varint

from streamlib._base.errors import BadRow
from streamlib._base.machine_code import load_kernels
from streamlib._data.columns import Bytes, cells
from streamlib._io.records import Notice
from streamlib._sources.tfrecord import fast
from streamlib._sources.tfrecord import frames as tfrecord_frames
from streamlib._sources.tfrecord.format import TFRecordFormat

KINDS = {"b": 1, "f": 2, "ids": 3, "né": 3}
UNKNOWN = [b"\x20\x96\x01", b"\x29" + bytes(8), b"\x35" + bytes(4), sized(900, b"\xff"), b"\x23\x08\x01\x24"]
EDGE_BYTES = b"\0\1\x08\x0a\x0b\x0c\x0d\x12\x1a\x7f\x80\xbf\xc0\xc2\xe0\xed\xf0\xf4\xf5\xff"


def random_list(draw, kind):
    count = draw.choice([0, 1, 1, 2, 5, 40])
    if kind == 1:
        fields = [sized(1, draw.randbytes(draw.choice([0, 1, 3, 130]))) for _ in range(min(count, 3))]
    else:
        widths = [1, 7, 8, 21, 35, 49, 56, 57, 63, 64][: draw.randint(1, 10)]
        numbers = [draw.getrandbits(draw.choice(widths)) for _ in range(count)]
        values = [varint(n) if kind == 3 else struct.pack("<f", n / 7) for n in numbers]
        cut = draw.choice([0, count, draw.randint(0, count)])
        fields = [sized(1, *values[:cut])] + [(b"\x08" if kind == 3 else b"\x0d") + value for value in values[cut:]]
    return sized(kind, *seasoned(draw, fields))


def seasoned(draw, fields):
    if draw.random() < 0.04:
        fields.insert(draw.randint(0, len(fields)), draw.choice(UNKNOWN))
    return fields


def random_example(draw):
    """Valid, and with every feature of `KINDS`, but written in any of the ways that protobuf allows."""
    names = list(KINDS) + draw.sample([*KINDS, "", "other", "名前", "\U0001f600"], draw.randint(0, 2))
    entries = []
    for name in draw.sample(names, len(names)):
        kinds = [KINDS.get(name) or draw.randint(1, 3)]
        if draw.random() < 0.02:
            kinds.insert(0, draw.randint(1, 3))
        entries.append(entry(name, *seasoned(draw, [random_list(draw, kind) for kind in kinds])))
    cut = draw.choice([0, 0, 0, 2])
    return b"".join(seasoned(draw, [sized(1, *seasoned(draw, part)) for part in (entries[:cut], entries[cut:])]))


def mutated(draw, data):
    data = bytearray(data)
    for _ in range(draw.choice([1, 1, 2, 4])):
        at, how = draw.randrange(len(data) + 1), draw.random()
        if how < 0.75:
            data[at : at + 1] = [draw.choice(EDGE_BYTES) if how < 0.4 else draw.randrange(256)]
        elif how < 0.85:
            data[at : at + 10] = b"\xff" * draw.choice([9, 10])
        else:
            data[at : at + draw.choice([0, 1, 1000])] = draw.randbytes(draw.randint(0, 2))
    return bytes(data)


def formats(folder):
    """A plain and a compiled format whose columns are those of `KINDS`."""
    path = Path(folder, "first.tfrecord")
    path.write_bytes(framed(sized(1, *(entry(name, sized(kind)) for name, kind in KINDS.items()))))
    both = [TFRecordFormat([str(path)], [], None, None, {}) for _ in range(2)]
    both[1]._use_kernels = True
    assert load_kernels(fast.KERNELS, wait=True)
    return both


def outcomes(format, payloads):
    """Each record's row, or the reason why it has none."""
    records, found = Bytes.of([framed(payload) for payload in payloads]), []
    while len(found) < len(records):
        start = len(found)
        try:
            for columns in format.parse(records[start : start + 20]):
                if isinstance(columns, Notice):
                    continue
                rows = zip(*map(cells, columns), strict=True)
                found += [plain(dict(zip(format.columns(), row, strict=True))) for row in rows]
        except BadRow as bad:
            assert start + bad.index == len(found)
            found.append(str(bad))
    return found


def expected(payload):
    try:
        row = oracle(payload)
    except DecodeError:
        return None
    dtypes = {1: (np.uint8, object), 2: (np.float32,), 3: (np.int64,)}
    if any(row.get(name) is None or row[name].dtype not in dtypes[kind] for name, kind in KINDS.items()):
        return None
    return plain({name: row[name] for name in KINDS})


def test_valid_examples_are_read_as_protobuf_reads_them(tmp_path):
    draw = random.Random(1)
    payloads = [random_example(draw) for _ in range(600)]
    rows = list(map(expected, payloads))
    for format in formats(tmp_path):
        assert outcomes(format, payloads) == rows


def test_a_long_number_is_read_and_an_overlong_one_refused_wherever_it_lies_in_a_list(tmp_path):
    others = [entry(name, sized(kind)) for name, kind in KINDS.items() if name != "ids"]
    lists = [
        b"\1" * before + b"\x81" * continued + b"\1" * (1 + after)
        for continued in (7, 8, 9, 10)
        for before in range(130)
        for after in (0, 70)
    ]
    payloads = [sized(1, *others, entry("ids", sized(3, sized(1, each)))) for each in lists]
    found = [outcome if isinstance(outcome, dict) else None for outcome in outcomes(formats(tmp_path)[1], payloads)]
    assert found == list(map(expected, payloads))
    assert found.count(None) == len(lists) // 4


def decoded(names, payloads):
    """As one run, so that the kernels have room to read and to write ahead."""
    decoder = fast.Decoder(load_kernels(fast.KERNELS, wait=True), names)
    run = decoder.decode(Bytes.of(list(map(framed, payloads))), 0, np.zeros(len(names), np.uint8))
    assert run.rows == len(payloads)
    return [[row.tolist() for row in np.split(each.values, each.offsets[1:-1])] for each in run.lists]


def ints(name, numbers):
    return entry(name, sized(3, sized(1, *map(varint, numbers))))


@pytest.mark.parametrize("widths", [[7], [7, 14], [14, 21], [28], [1, 7, 14, 21, 28]], ids=str)
def test_lists_of_short_numbers_are_decoded_at_any_length_and_with_a_longer_one_anywhere(widths):
    draw = random.Random(6)
    lists = [[draw.getrandbits(draw.choice(widths)) for _ in range(count)] for count in [*range(150), *[130] * 130]]
    for at, numbers in enumerate(lists[150:]):
        numbers[at] = 1 << draw.choice([28, 35, 62])
    assert decoded(["ids"], [sized(1, ints("ids", numbers)) for numbers in lists]) == [lists]


def test_names_that_differ_in_one_letter_are_told_apart_in_any_order():
    draw = random.Random(7)
    names = ["", *("a" * at + "b" + "a" * (size - at - 1) for size in (1, 7, 8, 9, 17) for at in range(size))]
    orders = [draw.sample(list(enumerate(names)), len(names)) for _ in range(30)]
    payloads = [sized(1, *(ints(name, [number]) for number, name in order)) for order in orders for _ in range(2)]
    assert decoded(names[::2], payloads) == [[[number]] * 60 for number in range(0, len(names), 2)]


def test_the_kernels_notice_a_changed_bit_anywhere_in_a_payload_of_any_length():
    decoder = fast.Decoder(load_kernels(fast.KERNELS, wait=True), ["b"])
    for size in range(140):
        record = framed(sized(1, entry("b", sized(1, sized(1, bytes(size))))))
        flipped = [record[:at] + bytes([record[at] ^ 1]) + record[at + 1 :] for at in range(12, len(record))]
        passed = [decoder.decode(Bytes.of([each]), 0, np.zeros(1, np.uint8)).rows for each in (record, *flipped)]
        assert passed == [1] + [0] * len(flipped)


def test_the_kernels_take_ragged_reordered_and_unpacked_features_themselves(tmp_path):
    draw = random.Random(2)
    decoder = formats(tmp_path)[1]._decoder
    taken = [
        decoder.decode(Bytes.of([framed(random_example(draw))]), 0, np.zeros(4, np.uint8)).rows for _ in range(300)
    ]
    assert sum(taken) > 230  # the rest hold a group, or two lists in one Feature


@pytest.mark.slow
def test_mutated_examples_give_protobufs_row_or_an_error(tmp_path, seed=3, count=2500):
    draw = random.Random(seed)
    payloads = [mutated(draw, random_example(draw)) for _ in range(count)]
    slow, fast = (outcomes(format, payloads) for format in formats(tmp_path))
    assert slow == fast
    for payload, outcome in zip(payloads, slow, strict=True):
        if isinstance(outcome, dict):
            assert outcome == expected(payload), payload
        elif "neither name nor value" not in outcome:
            assert expected(payload) is None, (outcome, payload)
    assert 0.2 < sum(isinstance(outcome, dict) for outcome in slow) / count < 0.8


def test_both_scans_find_the_same_records_in_mutated_files():
    assert load_kernels(fast.KERNELS, wait=True)
    draw, counts = random.Random(4), set()
    for _ in range(1500):
        content = mutated(draw, framed(*(draw.randbytes(draw.randrange(20)) for _ in range(4))))
        edges = tfrecord_frames.scan(np.frombuffer(content, np.uint8)).tolist()
        assert fast.scan(np.frombuffer(content, np.uint8)).tolist() == edges
        counts.add(len(edges) - 1)
    assert counts == {0, 1, 2, 3, 4}


@pytest.mark.slow
def test_the_kernels_stay_in_bounds(tmp_path):
    script = """
import test_tfrecord_fuzz as fuzz
fuzz.test_mutated_examples_give_protobufs_row_or_an_error(".", seed=5, count=1500)
fuzz.test_both_scans_find_the_same_records_in_mutated_files()
fuzz.test_lists_of_short_numbers_are_decoded_at_any_length_and_with_a_longer_one_anywhere([7, 28])
"""
    paths = os.pathsep.join(map(str, Path(__file__).parents[:3]))
    environment = os.environ | {"PYTHONPATH": paths, "NUMBA_CACHE_DIR": ".", "NUMBA_BOUNDSCHECK": "1", "NUMBA_OPT": "0"}
    environment["NUMBA_CPU_NAME"] = "generic"  # which has no instruction for the checksum
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
