"""Random MindRecord sets, and a plain reader and writer of the format that share no code with streamlib's."""

import json
import struct
from math import prod
from pathlib import Path

import msgpack
import numpy as np

NUMBERS = ["int32", "int64", "float32", "float64"]
SHAPES = [[-1], [-1], [1], [4], [7], [2, 3], [-1, 2], [3, -1], [2, -1, 2]]


def random_schema(chance):
    schema = {}
    for name in chance.permutation(["a", "Z", "label", "_x", "b9", "data"])[: chance.integers(1, 7)].tolist():
        schema[name] = {"type": str(chance.choice([*NUMBERS, "string", "bytes"]))}
        if schema[name]["type"] in NUMBERS and chance.random() < 0.7:
            schema[name]["shape"] = SHAPES[chance.integers(len(SHAPES))]
    return schema


def random_rows(chance, schema, count, *, longest=9, empties=True):
    return [
        {name: _random_value(chance, field, longest, int(not empties)) for name, field in schema.items()}
        for _ in range(count)
    ]


def _random_value(chance, field, longest, shortest):
    kind, length = field["type"], int(chance.integers(shortest, longest + 1))
    if kind == "bytes":
        return chance.bytes(length)
    if kind == "string":
        return "".join(chance.choice(list("ab '\"\né中🙂"), length))
    shape = [length if size == -1 else size for size in field.get("shape", [])]
    if kind.startswith("int"):  # of every width, or all narrow
        bits, limits = 8 * np.dtype(kind).itemsize, np.iinfo(kind)
        values = chance.integers(limits.min, limits.max, shape, kind, endpoint=True)
        values = values >> chance.integers(chance.choice([0, bits - 8]), bits, shape, kind)
    else:
        values = (chance.normal(size=shape) * 1000).astype(kind)
    return values if shape else values.item()


def as_arrays(schema, row):
    """A row as MindDataset gives it."""
    return [_as_array(schema[name]["type"], row[name]) for name in sorted(schema)]


def _as_array(kind, value):
    return np.frombuffer(value, np.uint8) if kind == "bytes" else np.array(value, None if kind == "string" else kind)


def write_with(writer, schema, rows, *, calls=1, small=True):
    """Through a FileWriter, which may be MindSpore's."""
    if small:
        writer.set_header_size(1 << 16)
        writer.set_page_size(1 << 15)
    writer.add_schema(schema, "for a test")
    step = -(-len(rows) // calls)
    for first in range(0, len(rows), step or 1):
        writer.write_raw_data(rows[first : first + step])
    writer.commit()


def _blob_names(schema):
    return sorted(name for name, field in schema.items() if "shape" in field or field["type"] == "bytes")


def packed(values):
    codes = [next(c for c in range(4) if -(1 << 8 * 2**c - 1) <= value < 1 << 8 * 2**c - 1) for value in values]
    bits = "".join(f"{code:02b}" for code in codes).ljust(-(-len(codes) // 4) * 8, "0")
    stored = [value.to_bytes(2**code, "little", signed=True) for value, code in zip(values, codes, strict=True)]
    return struct.pack(">I", len(values)) + int(bits or "0", 2).to_bytes(len(bits) // 8) + b"".join(stored)


def records_of(schema, row, version="3.0"):
    names, blobs = _blob_names(schema), []
    for name in names:
        is_packed = version == "3.0" and schema[name]["type"].startswith("int")
        blobs.append(packed(row[name].ravel().tolist()) if is_packed else bytes(memoryview(row[name]).tobytes()))
    blob = b"".join(struct.pack(">Q", len(each)) + each for each in blobs) if len(blobs) > 1 else [*blobs, bytes(4)][0]
    return msgpack.packb({name: row[name] for name in schema if name not in names} or {"id": 0}), blob


def write_plain(path, schema, rows, *, group_rows=4, version="3.0", members=None, change=None):
    """Without a `.db`. A row is a dict, or its two records. Two groups share a raw page, and the pages go backwards.

    `change` may alter the header.
    """
    records = [records_of(schema, row, version) if isinstance(row, dict) else row for row in rows]
    pages, contents = [], []

    def page(kind, group, first, stop, groups):
        keys = {"page_type": kind, "page_type_id": group, "start_row_id": first, "end_row_id": stop}
        pages.append(keys | {"row_group_ids": groups, "shard_id": 0})
        contents.append(bytearray())
        return pages[-1], contents[-1]

    for group, first in enumerate(range(0, len(rows), group_rows)):
        own = records[first : first + group_rows]
        if group % 2 == 0:
            raw_page, raw = page("RAW_DATA", group, 0, 0, [])
        raw_page["row_group_ids"].append({"id": group, "offset": len(raw)})
        _, blob = page("BLOB_DATA", group, first, first + len(own), [{"id": 0, "offset": 0}])
        for pair in own:
            for content, record in zip((raw, blob), pair, strict=True):
                content += struct.pack("<Q", len(record)) + record
    for number, (entry, content) in enumerate(zip(pages[::-1], contents[::-1], strict=True)):
        entry |= {"page_id": number, "page_size": len(content)}
    header = {
        "version": version,
        "header_size": (header_size := 1001 + 220 * len(pages)),
        "page_size": (page_size := max(map(len, contents), default=0) + 3),
        "schema": [{"desc": "", "blob_fields": _blob_names(schema), "schema": schema}],
        "index_fields": None,
        "statistics": None,
        "shard_addresses": members or [Path(path).name],
        "page": pages or None,
    }
    if change:
        change(header)
    text = json.dumps(header).encode()
    body = b"".join(content.ljust(page_size, b"?") for content in contents[:0:-1]) + b"".join(contents[:1])
    Path(path).write_bytes((struct.pack("<Q", len(text)) + text).ljust(header_size * bool(body), b"?") + body)
    return path


def header_of(path):
    with open(path, "rb") as file:
        return json.loads(file.read(int.from_bytes(file.read(8), "little")))


def read_plain(path):
    """One file's rows, as they were given to the writer."""
    header, data, rows = header_of(path), Path(path).read_bytes(), []
    pages = [
        each | {"at": header["header_size"] + each["page_id"] * header["page_size"]} for each in header["page"] or []
    ]
    raw = [each for each in pages if each["page_type"] == "RAW_DATA"]
    raw_at = {group["id"]: each["at"] + group["offset"] for each in raw for group in each["row_group_ids"]}
    for page in sorted((each for each in pages if each not in raw), key=lambda each: each["start_row_id"]):
        places = [raw_at[page["page_type_id"]], page["at"]]
        for _ in range(page["start_row_id"], page["end_row_id"]):
            stops = [at + 8 + struct.unpack_from("<Q", data, at)[0] for at in places]
            records = [data[at + 8 : stop] for at, stop in zip(places, stops, strict=True)]
            rows.append(row_of(header["schema"][0]["schema"], *records, header["version"]))
            places = stops
    return rows


def row_of(schema, raw, blob, version="3.0"):
    """It raises, one way or another, unless the records fit the schema."""
    names, row = _blob_names(schema), {}
    for name in sorted(set(schema) - set(names)):
        kind, row[name] = schema[name]["type"], msgpack.unpackb(raw, strict_map_key=False)[name]
        assert type(row[name]) in {"s": [str], "i": [int], "f": [int, float]}[kind[0]]
        if kind != "string":
            struct.pack({"int32": "<i", "int64": "<q", "float32": "<f", "float64": "<d"}[kind], row[name])
    for name in names:
        if len(names) > 1:
            (size,), blob = struct.unpack(">Q", blob[:8]), blob[8:]
            assert size <= len(blob)
        stored, blob = (blob[:size], blob[size:]) if len(names) > 1 else (blob, b"")
        row[name] = stored if schema[name]["type"] == "bytes" else _array(schema[name], stored, version)
    assert not (names and blob)
    return row


def _array(field, stored, version):
    if version == "2.0" or field["type"].startswith("float"):
        return np.frombuffer(stored, field["type"]).reshape(field["shape"])
    (count,), values = struct.unpack(">I", stored[:4]), []
    at = 4 + -(-count // 4)
    assert at <= len(stored)
    for number in range(count):
        width = 2 ** (stored[4 + number // 4] >> 6 - 2 * (number % 4) & 3)
        values.append(int.from_bytes(stored[at : at + width], "little", signed=True))
        at += width
    assert at == len(stored) and (-1 in field["shape"] or count == prod(field["shape"]))
    data = struct.pack(f"<{count}{'i' if field['type'] == 'int32' else 'q'}", *values)
    return np.frombuffer(data, field["type"]).reshape(field["shape"])
