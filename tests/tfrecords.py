"""Writing and reading TFRecord files in tests, and the protobuf library's reading of an Example."""

import struct

import google_crc32c
import numpy as np
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from support import debug_mode

import streamlib
from streamlib._base.machine_code import load_kernels
from streamlib._sources.tfrecord import fast
from streamlib._sources.tfrecord import format as tfrecord_format


def _message_classes():
    Field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", package="oracle", syntax="proto3")
    feature = file.message_type.add(name="Feature", oneof_decl=[{"name": "kind"}])
    kinds = {"bytes": Field.TYPE_BYTES, "floats": Field.TYPE_FLOAT, "ints": Field.TYPE_INT64}
    for number, (kind, held) in enumerate(kinds.items(), 1):
        values = file.message_type.add(name=kind.title())
        values.field.add(name="value", number=1, type=held, label=Field.LABEL_REPEATED)
        feature.field.add(name=kind, number=number, type_name=kind.title(), oneof_index=0)
    features = file.message_type.add(name="Features")
    entry = features.nested_type.add(name="FeatureEntry", options={"map_entry": True})
    entry.field.add(name="key", number=1, type=Field.TYPE_STRING)
    entry.field.add(name="value", number=2, type_name="Feature")
    features.field.add(name="feature", number=1, type_name="FeatureEntry", label=Field.LABEL_REPEATED)
    file.message_type.add(name="Example").field.add(name="features", number=1, type_name="Features")
    sequence = file.message_type.add(name="FeatureList")
    sequence.field.add(name="feature", number=1, type_name="Feature", label=Field.LABEL_REPEATED)
    sequences = file.message_type.add(name="FeatureLists")
    entry = sequences.nested_type.add(name="NamedEntry", options={"map_entry": True})
    entry.field.add(name="key", number=1, type=Field.TYPE_STRING)
    entry.field.add(name="value", number=2, type_name="FeatureList")
    sequences.field.add(name="named", number=1, type_name="NamedEntry", label=Field.LABEL_REPEATED)
    whole = file.message_type.add(name="SequenceExample")
    whole.field.add(name="features", number=1, type_name="Features")
    whole.field.add(name="sequences", number=2, type_name="FeatureLists")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    names = ["oracle.Example", "oracle.SequenceExample"]
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in names]


Example, SequenceExample = _message_classes()


def example(sequences=None, /, **features):
    """A message as the protobuf library writes it. Each list's kind is that of its first value, and None has none."""
    message = SequenceExample()
    for name, values in features.items():
        _fill(message.features.feature[name], values)
    for name, steps in (sequences or {}).items():
        sequence = message.sequences.named[name]
        for values in steps:
            _fill(sequence.feature.add(), values)
    return message.SerializeToString(deterministic=True)


def _fill(feature, values):
    if values is not None:
        held = getattr(feature, {bytes: "bytes", float: "floats", int: "ints"}[type(values[0]) if values else int])
        held.SetInParent()
        held.value.extend(values)


def oracle(payload):
    """The row that the protobuf library finds, without a schema. A Feature that has no kind is None."""
    row = {}
    for name, feature in Example.FromString(payload).features.feature.items():
        kind = feature.WhichOneof("kind")
        values = list(getattr(feature, kind).value) if kind else None
        if kind == "bytes":
            row[name] = np.array(values, object) if len(values) > 1 else np.frombuffer(b"".join(values), np.uint8)
        else:
            row[name] = kind and np.array(values, np.float32 if kind == "floats" else np.int64)
    return row


def plain(row):
    """A row in a form that `==` compares exactly, with every NaN alike."""
    return {name: (str(cell.dtype), cell.shape, repr(cell.tolist())) for name, cell in row.items()}


def varint(value):
    value %= 1 << 64
    groups = [value >> shift & 127 for shift in range(0, max(value.bit_length(), 1), 7)]
    return bytes([group | 128 for group in groups[:-1]] + groups[-1:])


def sized(number, *contents):
    content = b"".join(contents)
    return varint(8 * number + 2) + varint(len(content)) + content


def entry(name, *feature):
    return sized(1, sized(1, name.encode()), sized(2, *feature))


def _masked(data):
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15) + (crc % 2**15 << 17) + 0xA282EAD8) % 2**32)


def header(length):
    return struct.pack("<Q", length) + _masked(struct.pack("<Q", length))


def framed(*payloads):
    return b"".join(header(len(payload)) + payload + _masked(payload) for payload in payloads)


def write(path, *payloads):
    path.write_bytes(framed(*payloads))
    return str(path)


def read(*arguments, **options):
    """A TFRecordDataset's rows in order, read on this thread, and the message of the error that ended them."""
    rows = []
    try:
        with debug_mode():
            dataset = streamlib.TFRecordDataset(*arguments, shuffle=False, **options)
            for row in dataset.create_dict_iterator(num_epochs=1, output_numpy=True):
                rows.append(row)
    except streamlib.PipelineError as error:
        return rows, str(error)
    return rows, None


@pytest.fixture(params=["plain", "kernels"])
def decoder(request, monkeypatch):
    """Run a test once with each decoder, whatever its files' size."""
    monkeypatch.setattr(tfrecord_format, "KERNEL_BYTES", 0 if request.param == "kernels" else float("inf"))
    assert request.param == "plain" or load_kernels(fast.KERNELS, wait=True)
