"""Values that users pickle. What the release wrote must load, and behave like the same value made today."""

import base64
import inspect
import pickle
from enum import Enum
from functools import partial

import numpy as np
from released import cases, pins

import streamlib as ds
from streamlib import slots, text, transforms, vision


def tensor(value):
    with ds.NumpySlicesDataset([value]).create_tuple_iterator(num_epochs=1) as rows:
        return next(rows)[0]


def batch_info():
    seen = []
    list(cases.numbers(3).batch(lambda info: seen.append(info) or 1).create_tuple_iterator(num_epochs=1))
    return seen[1]


def array(value):
    return type(value), pins.exact(value)


def typed(value):
    return type(value), str(value)


def drawn(sampler):
    by_class = isinstance(sampler, ds.PKSampler)
    source = partial(ds.ImageFolderDataset, cases.HERE + "images") if by_class else cases.numbers
    return pins.run(cases.Case(partial(source, sampler=sampler)))


def applied(build, operations):
    return pins.run(cases.Case(partial(build, lambda: operations)))


def enums():
    kinds = [getattr(module, name) for module in (ds, text, transforms, vision) for name in module.__all__]
    released = ["Shuffle", "ErrorSamplesMode", "NormalizeForm", "Relational", "Border", "ImageBatchFormat", "Inter"]
    return {
        kind.__name__: kind
        for kind in kinds
        if inspect.isclass(kind) and issubclass(kind, Enum) and kind.__name__ in released
    }


def released_members(kind):
    return [member for member in kind if member is not getattr(ds.Shuffle, "ROWS", None)]


# For each name: how to make the value, and what is compared of it.
VALUES = {
    "Ragged": (lambda: slots.Ragged(np.arange(5), np.array([0, 2, 5])), array),
    "Slot": (lambda: slots.Slot("a", "float32", (2,)), lambda slot: (type(slot), slot.name, slot.dtype, slot.shape)),
    "Tensor": (partial(tensor, [1.5, 2.5]), lambda value: (array(value), array(value.asnumpy()))),
    "Tensor of text": (partial(tensor, "héllo"), array),
    "item of text": (lambda: tensor("héllo").item(), typed),
    "dtypes": (lambda: [ds.float32, ds.int64, ds.bool_, ds.string], lambda values: (values, list(map(typed, values)))),
    "Vocab": (cases.vocab, lambda vocab: (type(vocab), vocab.vocab(), vocab.ids_to_tokens([2]))),
    "Schema": (cases.schema, lambda schema: (type(schema), schema.to_json())),
    "PipelineError": (partial(ds.PipelineError, "why"), typed),
    "PipelineWarning": (partial(ds.PipelineWarning, "why"), typed),
    "BatchInfo": (batch_info, lambda info: (type(info), info.get_epoch_num(), info.get_batch_num())),
    "PKSampler": (partial(ds.PKSampler, 4, shuffle=True), drawn),
}
VALUES |= {
    name: (partial(released_members, kind), lambda found: list(map(id, found))) for name, kind in enums().items()
}
VALUES |= {name: (make, drawn) for name, make in cases.SAMPLERS.items() if name != "list as sampler"}
for table, build in cases.TRANSFORMS:
    VALUES |= {name: (make, partial(applied, build)) for name, make in table.items()}


def written():
    return {name: base64.b64encode(pickle.dumps(make(), 4)).decode() for name, (make, _) in VALUES.items()}
