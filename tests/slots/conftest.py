from types import SimpleNamespace

import pytest

from streamlib._base import kernel_gate
from streamlib.slots import InMemoryDataset, QueueDataset, Ragged, Slot
from streamlib.slots.layout import KERNELS

SLOTS = [Slot("label", "int64"), Slot("ids", "int64", lod_level=1), Slot("price", "float32", [2])]


@pytest.fixture(params=["plain", "kernels"])
def either_parser(request, monkeypatch):
    monkeypatch.setattr(KERNELS, "_open", False)
    monkeypatch.setattr(kernel_gate, "KERNEL_BYTES", 0 if request.param == "kernels" else 1 << 60)


@pytest.fixture(params=[QueueDataset, InMemoryDataset])
def kind(request):
    return request.param


@pytest.fixture
def slots(tmp_path):
    """Ways to make and read slot datasets. Unless they are told otherwise, they have the slots above."""

    def files(*texts):
        paths = [tmp_path / f"part-{number}" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return paths

    def dataset(kind, paths, **settings):
        made = kind()
        made.init(**{"use_var": SLOTS, "batch_size": 4} | settings)
        made.set_filelist(paths)
        if kind is InMemoryDataset:
            made.load_into_memory()
        return made

    def instance(number):
        return [number], list(range(number, number + number % 4)), [number + 0.5, -1.0]

    def text(numbers):
        lines = ([token for values in instance(number) for token in (len(values), *values)] for number in numbers)
        return "".join(" ".join(map(str, tokens)) + "\n" for tokens in lines)

    def batches(dataset):
        return list(dataset.create_tuple_iterator(num_epochs=1, output_numpy=True))

    def instances(dataset):
        return [row for batch in batches(dataset) for row in zip(*[column.tolist() for column in batch], strict=True)]

    def labels(dataset):
        return [row[0][0] for row in instances(dataset)]

    def arrays(batch):
        return [[column.values, column.offsets] if isinstance(column, Ragged) else column for column in batch]

    return SimpleNamespace(SLOTS=SLOTS, **{name: value for name, value in locals().items() if callable(value)})
