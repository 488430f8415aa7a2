"""The compiled reader of CSV against the reading in Python, and against Python's own `float` and `int`."""

import math
import random
import struct
from decimal import Decimal

import numpy as np
import pytest
from support import output_of

from streamlib._base.errors import BadRow
from streamlib._data.columns import Bytes, Text
from streamlib._io.records import Notice
from streamlib._sources.csv import rows as csv_rows
from streamlib._sources.csv.dataset import CSVFormat
from streamlib._sources.csv.dialect import Dialect

pytestmark = pytest.mark.slow  # on a cold cache they wait for the compiler

DTYPES = [np.int8, np.uint8, np.int16, np.int32, np.uint32, np.int64, np.uint64, np.float16, np.float32, np.float64]
SCRAPS = [*"0123456789+-.,;eEx/: \t\"'_\0\r\n\x0b\xa0é", '""', "nan", "inf", "NA", "-9", "e99", "9" * 9, "0" * 30, ""]


def reader(defaults, delimiter=",", quote='"', point=".", nulls=None, keep_empty=False):
    names = [f"c{index}" for index in range(len(defaults))]
    return CSVFormat([], Dialect(delimiter, quote), defaults, names, "utf-8", 0, point, nulls, keep_empty)._reader


def compiled(reader, records):
    return reader._kernel_reader.read(csv_rows.KERNELS.for_size(math.inf), records)


def outcome(reader, records):
    """Every byte of the columns, the warnings and the error."""
    found = []
    try:
        for part in reader.read(records):
            if isinstance(part, Notice):
                found.append(part)
            else:
                found += [each.pieces() if isinstance(each, Text) else (each.dtype, each.tobytes()) for each in part]
    except BadRow as bad:
        found.append((bad.index, str(bad)))
    return found


def random_field(draw, default, quote, point):
    if isinstance(default, str):
        text = "".join(draw.choices(["a", "é", " ", "word " * 13, ",", ";", '"', "\n"], k=draw.randrange(5)))
        return quote + text.replace(quote, quote * 2) + quote if quote else text.translate(dict.fromkeys(b",;\n"))
    if isinstance(default, bool):
        text = draw.choice(["True", "false", "1"])
    elif default.dtype.kind == "f":
        most = 4 if default.dtype == np.float16 else draw.choice([1, 4, 12, 37])
        value = draw.uniform(-1, 1) * 10 ** draw.randint(-most, most)
        text = (draw.choice(["%r", "%.0f", "%#.0f", "%.3f", "%g", "%+.18E"]) % value).replace(".", point)
        text = draw.choice([text] * 20 + ["nan", "-inf", "-0", point + "5"])
    else:
        least, most = np.iinfo(default.dtype).min, np.iinfo(default.dtype).max
        value = draw.choice([least, most, *[draw.randint(least, most) // 10 ** draw.randrange(20)] * 9])
        text = draw.choice(["%d", "%d", "%+d", "%03d"]) % value
    return draw.choice([text] * 20 + ["", " ", f" {text}\t", f"{quote or ''}{text}{quote or ''}"])


def test_random_tables_give_the_same_bytes_warnings_and_errors(monkeypatch):
    draw, taken, refused = random.Random(1), 0, 0
    for _ in range(4000):
        defaults = draw.choices([dtype(7) for dtype in DTYPES] + ["", "", True], k=draw.randint(1, 6))
        delimiter, point = draw.choice([",.", ",.", ",.", ";,", ";.", "\t.", " .", "-.", "..", "5.", "e."])
        quote = draw.choice(['"', '"', '"', "'", None, "1"])
        nulls = draw.choice([None, None, ["NA"], ["-9", "nan"], ['""']]) if defaults[0] != "" else None
        own = reader(defaults, delimiter, quote, point, nulls, draw.random() < 0.2)
        lines = [
            delimiter.join(random_field(draw, default, quote, point) for default in defaults).encode()
            for _ in range(draw.choice([1, 1, 2, 2, 3, 3, 64, 65]))
        ]
        for _ in range(draw.randrange(3)):
            line = lines[row := draw.randrange(len(lines))]
            at, scrap = draw.randrange(len(line) + 1), draw.choice([*map(str.encode, SCRAPS), b"\xff"])
            lines[row] = line[:at] + scrap + line[at + draw.choice([0, 0, 1, 2]) :]
        records = Bytes.of([line + draw.choice([b"\n", b"\r\n", b"\r", b"\n\n"]) for line in lines])
        if compiled(own, records) is None:
            refused += 1
            continue
        taken += 1
        found = outcome(own, records)
        with monkeypatch.context() as patch:
            patch.setattr(csv_rows.KERNELS, "for_block", lambda size: None)
            patch.setattr(csv_rows, "_MANY", math.inf)
            assert found == outcome(own, records), (defaults, delimiter, quote, point, nulls, records.pieces())
    assert min(taken, refused) > 800


def test_the_kernel_itself_reads_an_ordinary_export():
    lines = ['-7;"1,5e3";"a;""b""\n";True\r\n', ";nan;é;false\r\n", " +12 ;-0,25;;\r\n", "NA;;x y;1\r\n"] * 40
    own = reader([np.int64(-1), 9.0, "", False], ";", point=",", nulls=["NA"])
    numbers, (text,) = compiled(own, Text.of_strings(lines))
    assert text.strings() == ['a;"b"\n', "é", "", "x y"] * 40
    for found, expected in zip(
        numbers.values(), [[-7, -1, 12, -1], [1500, np.nan, -0.25, 9], [1, 0, 0, 1]], strict=True
    ):
        np.testing.assert_array_equal(found, [expected * 40])


def test_floats_are_those_of_python():
    draw, own = random.Random(2), reader([np.float64(0)])
    doubles = [struct.unpack("d", struct.pack("Q", draw.randrange(1 << 52, 2045 << 52)))[0] for _ in range(10_000)]
    usual = [form % value for value in doubles for form in ("%r", "%.18e", "-%.5e")]
    usual += [f"{draw.uniform(-1, 1) * 10 ** draw.randrange(8):.{draw.randrange(9)}f}" for _ in range(30_000)]
    usual += [str(2**bits + step) for bits in range(52, 64) for step in range(-3, 4)]
    numbers, _ = compiled(own, Text.of_strings(text + "\n" for text in usual))
    assert numbers[np.dtype(np.float64)].tobytes() == np.array(list(map(float, usual))).tobytes()

    # At and beside the middle between two floats, and at the ends of the range, it may give up but must not be wrong.
    lows = doubles[:1000] + [draw.uniform(1, 2) * 2.0 ** draw.randrange(48, 70) for _ in range(2000)]
    middles = [(Decimal(low) + Decimal(math.nextafter(low, math.inf))) / 2 for low in lows]
    hard = [f"{middle:.{digits}e}" for middle in middles for digits in (16, 18, 19)]
    hard += [f"{digits}e{power}" for digits in (0, 1, 17976931348623159, 2**64 - 1) for power in range(-345, 312)]
    read = {text: found[0] for text in hard if (found := compiled(own, Text.of_strings([text + "\n"])))}
    assert all(numbers[np.dtype(np.float64)].item() == float(text) for text, numbers in read.items())
    assert len(hard) / 2 < len(read) < len(hard)


@pytest.mark.parametrize("dtype", DTYPES[:7])
def test_integers_are_read_up_to_their_limits(dtype):
    own, least, most = reader([dtype(0)]), int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    edges = [least, most, *(sign * 10**digits for digits in range(26) for sign in (1, -1))]
    for value in {edge + step for edge in edges for step in (-1, 0, 1)}:
        found = compiled(own, Text.of_strings([f"{value}\n"]))
        assert (found and found[0][np.dtype(dtype)].item()) == (value if least <= value <= most else None)


def test_a_spawned_worker_reads_its_first_block_without_arrow(tmp_path):
    (tmp_path / "large.csv").write_text("x\n" + "1234567\n" * 150_000)
    program = """
        if __name__ == "__main__":
            ds.config.set_multiprocessing_start_method("spawn")
            data = ds.CSVDataset("large.csv", column_defaults=[0], shuffle=False, num_parallel_workers=2).batch(1000)
            data = data.map(lambda x: (x, "pyarrow" in sys.modules), "x", ["x", "arrow"], num_parallel_workers=2)
            rows = data.create_tuple_iterator(num_epochs=1, output_numpy=True)
            print({(int(x[0]), bool(arrow)) for x, arrow in rows})
    """
    assert output_of(tmp_path, program) == "{(1234567, False)}"
