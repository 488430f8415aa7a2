"""The files that the pinned pipelines read. States and cache keys hold their sizes, so every byte must stay as it is.

Those whose bytes depend on a library's version (Parquet, JPEG and compressed ones) are kept in `files/`.
"""

import io
import json
import os
import shutil
import struct
import tarfile
import zlib
from pathlib import Path

import google_crc32c
import numpy as np

STAMP = 1_600_000_000  # every file's time of change


def picture(n, height=24, width=32):
    """Smooth, so that a pixel's rounding hardly moves a mean, and different in every corner and channel."""
    y, x = np.mgrid[:height, :width]
    y, x = y * 200 // height, x * 200 // width
    return np.stack([x + 20 + n % 30, y + 40 - n % 30, 220 - (x + 2 * y) // 3], -1).astype(np.uint8)


def bmp(image):
    height, width, _ = image.shape
    head = struct.pack("<2sI4xIIiiHH24x", b"BM", 54 + image.size, 54, 40, width, height, 1, 24)
    return head + image[::-1, :, ::-1].tobytes()


def text(rows, pad=0):
    return "".join(f"{n} {'w' * (n % 9 + pad)}\n" for n in rows).encode()


def csv(rows, pad=0):
    return ("n,t\n" + "".join(f'{n},"a,{"w" * (n % 13 + pad)}"\n' for n in rows)).encode()


def jsonl(rows, pad=0):
    records = ({"n": n, "ids": list(range(n % 11 + 1)), "m": {"k": "w" * (n % 3 + pad)}} for n in rows)
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def clue(rows, pad=0):
    records = ({"sentence1": str(n), "sentence2": "w" * (n % 5 + pad), "label": str(n % 2)} for n in rows)
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def slot_lines(rows, pad=0):
    return "".join(f"1 {n} {n % 3 + 1 + pad}{f' {n + 7}' * (n % 3 + 1 + pad)}\n" for n in rows).encode()


def tar(rows, pad=0):
    with tarfile.open(fileobj=(made := io.BytesIO()), mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for n in rows:
            for ending, data in (("cls", b"%d" % n), ("txt", b"w" * (n % 5 + 1 + pad))):
                member = tarfile.TarInfo(f"{n}.{ending}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return made.getvalue()


def tfrecord(rows, pad=0):
    def varint(n):
        return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)

    def field(number, data):
        return bytes([number << 3 | 2]) + varint(len(data)) + data

    def checked(data):
        crc = google_crc32c.value(data)
        return data + struct.pack("<I", (crc >> 15 | crc << 17) + 0xA282EAD8 & 0xFFFFFFFF)

    def record(n):
        number = field(1, field(1, b"n") + field(2, field(3, field(1, varint(n)))))
        data = field(1, number + field(1, field(1, b"t") + field(2, field(1, field(1, b"w" * (n % 5 + 1 + pad))))))
        return checked(struct.pack("<Q", len(data))) + checked(data)

    return b"".join(map(record, rows))


def mindrecord(rows, names):
    """One row group: a label `n`, and `ids`, packed."""

    def run(records):
        return b"".join(struct.pack("<Q", len(record)) + record for record in records)

    raw, blob = (
        run(b"\x81\xa1n%c" % n for n in rows),
        run(struct.pack(">I", 2) + struct.pack("<BBh", 16, n, 300) for n in rows),
    )
    shared = {"shard_id": 0, "page_type_id": 0, "start_row_id": 0, "row_group_ids": [{"id": 0, "offset": 0}]}
    pages = [
        shared | {"page_id": 0, "page_type": "BLOB_DATA", "end_row_id": len(rows), "page_size": len(blob)},
        shared | {"page_id": 1, "page_type": "RAW_DATA", "end_row_id": 0, "page_size": len(raw)},
    ]
    schema = {"blob_fields": ["ids"], "schema": {"ids": {"type": "int64", "shape": [-1]}, "n": {"type": "int32"}}}
    header = {"version": "3.0", "header_size": 1024, "page_size": 1024, "schema": [schema], "shard_addresses": names}
    head = run([json.dumps(header | {"page": pages}).encode()])
    return head.ljust(1024, b"\0") + blob.ljust(1024, b"\0") + raw


FORMATS = {"txt": text, "csv": csv, "jsonl": jsonl, "clue": clue, "tar": tar, "tfrecord": tfrecord, "slots": slot_lines}
PARTS = range(11), range(11, 31), range(31, 47)


def stored_gzip(data):
    """A gzip file that is not packed at all, and so is the same with every zlib."""
    pieces = [data[start : start + 65535] for start in range(0, len(data), 65535)]
    body = b"".join(struct.pack("<BHH", 0, len(piece), len(piece) ^ 65535) + piece for piece in pieces)
    return b"\x1f\x8b\x08" + bytes(7) + body + b"\x01\0\0\xff\xff" + struct.pack("<II", zlib.crc32(data), len(data))


def detection():
    images = [{"id": n, "file_name": f"{'abc'[n % 3]}/{n}.bmp"} for n in range(12)]
    boxes = [{"image_id": n % 12, "bbox": [n, 1, 2.5, 3], "category_id": n % 2} for n in range(20)]
    categories = [{"id": n, "name": "ab"[n]} for n in range(2)]
    yield "detection/coco.json", json.dumps({"images": images, "annotations": boxes, "categories": categories}).encode()
    yield "detection/ImageSets/Main/train.txt", b"".join(b"%d\n" % n for n in range(12))
    for n in range(12):
        box = f"<bndbox><xmin>{n}</xmin><ymin>1</ymin><xmax>15.5</xmax><ymax>4</ymax></bndbox>"
        objects = "".join(f"<object><name>{name}</name>{box}</object>" for name in "cab"[n % 3 :])
        yield f"detection/Annotations/{n}.xml", f"<annotation>{objects}</annotation>".encode()
        yield f"detection/JPEGImages/{n}.bmp", bmp(picture(n))


def small():
    for ending, content in FORMATS.items():
        for part, rows in enumerate(PARTS):
            yield f"{part}.{ending}", content(rows)
    for part, rows in enumerate(PARTS):
        yield f"set.mindrecord{part}", mindrecord(rows, [f"set.mindrecord{n}" for n in range(len(PARTS))])
    yield "bad.csv", b"n,t\n" + b"".join(b"x,y\n" if n % 7 == 3 else b"%d,w\n" % n for n in range(40))
    yield "ids.slots", b"".join(b"1 id%d 1 %d\n" % (n % 20, n) for n in range(40))
    for n in range(18):
        yield f"images/{'abc'[n % 3]}/{n}.bmp", bmp(picture(n))
    yield from detection()
    pixels = np.random.RandomState(0).randint(0, 256, (30, 3072)).astype(np.uint8)
    labels = np.arange(30, dtype=np.uint8)[:, None] % 10
    yield "cifar10/data_batch_1.bin", np.hstack([labels, pixels])[:20].tobytes()
    yield "cifar10/test_batch.bin", np.hstack([labels, pixels])[20:].tobytes()
    yield "cifar100/train.bin", np.hstack([labels, labels * 9, pixels]).tobytes()
    yield "mnist/train-images-idx3-ubyte", struct.pack(">4I", 2051, 30, 28, 28) + pixels[:, :784].tobytes()
    yield "mnist/train-labels-idx1-ubyte", struct.pack(">2I", 2049, 30) + labels.tobytes()


def large():
    for ending, content in FORMATS.items():  # several chunks each
        for part in range(2):
            yield (
                f"long{part}.{ending}",
                content(range(part * 3000, part * 3000 + 3000), 300 if ending == "slots" else 900),
            )
    yield "huge.csv", csv(range(150_000), 1000)  # several windows
    for part in range(140):  # more streams than are open at once
        yield f"many/{part:03}.csv.gz", stored_gzip(csv(range(part * 600, part * 600 + 500 + part % 100), 2000))
    yield "short.txt", text(range(400_000))  # where a row's fixed cost outweighs its bytes


def write(folder, files):
    shutil.copytree(Path(__file__).with_name("files"), folder, dirs_exist_ok=True)
    for name, content in files:
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(content)
    for path in Path(folder).rglob("*"):
        os.utime(path, (STAMP, STAMP))
