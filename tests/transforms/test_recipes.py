"""A transform's part of a cache's key follows its arguments, and nothing else."""

import inspect
import subprocess
import sys
from enum import Enum

import numpy as np
import pytest

import streamlib as ds
from streamlib import text, transforms, vision
from streamlib._graph.fingerprint import DEEPEST, Walk, digest_of
from streamlib.transforms.base import Transform
from streamlib.vision import c_transforms, py_transforms

KINDS = [getattr(module, name) for module in (transforms, vision, text) for name in module.__all__]
KINDS = [kind for kind in KINDS if inspect.isclass(kind) and issubclass(kind, Transform)]
VOCABS = [text.Vocab.from_list(["a", last, "[UNK]"]) for last in ("b", "c")]
NO_EFFECT = {"inplace", "axis"}

# Two values for an argument, by its name or by its class's and its own. Flags, enums and numbers have them anyway.
VALUES = {
    "transforms": ([transforms.Fill(1)], [transforms.Fill(2)]),
    "vocab": VOCABS,
    "size": (4, (4, 5)),
    "Resize.size": (4, (4, 4)),
    "coordinates": ((0, 1), (1, 0)),
    "padding": (1, (1, 2)),
    "pad_shape": ([3], [None]),
    "center": (None, (1, 2)),
    "unknown_token": ("[UNK]", "a"),
    "NormalizePad.dtype": ("float32", "float16"),
    "operator": (transforms.Relational.EQ, transforms.Relational.NE),
    "image_batch_format": tuple(vision.ImageBatchFormat),
    "resample": (vision.Inter.NEAREST, vision.Inter.CUBIC),
    "value": (0, "random"),
    "axis": (0, -1),
    "num_classes": (2, 3),
    "translate": ((0, 0), (0, 0.5)),
    "kernel_size": (3, (3, 5)),
    "transform": (vision.Invert(), vision.Equalize()),
    "BoundingBoxAugment.ratio": (0.5, 1),
    "Affine.scale": (1, 2),
    "RandomSolarize.threshold": ((0, 9), (1, 9)),
    "RandomSelectSubpolicy.policy": ([[(vision.Invert(), 0.5)]], [[(vision.Invert(), 1)]]),
    "num_output_channels": (1, 3),
    "num_magnitude_bins": (10, 11),
    "offset": (None, (1, 0)),
    "PadToSize.size": (10, (10, 11)),
    "interpolation": (vision.Inter.NEAREST, vision.Inter.CUBIC),
    **dict.fromkeys(["Affine.degrees", "Rotate.degrees"], (1, 2)),
    **dict.fromkeys(["hue", "hue_factor"], (0, 0.1)),
    **dict.fromkeys(["token", "suffix_indicator"], ("a", "b")),
    **dict.fromkeys(["data_type", "dtype", "output_type"], (ds.int32, ds.float32)),
    **dict.fromkeys(["mean", "std", "prepend", "append"], ([1], [2])),
    **dict.fromkeys(["scale", "ratio", "degrees"], ((0.5, 1), (0.6, 1))),
    **dict.fromkeys(["prob", "smoothing_rate"], (0.0, 0.5)),
}
IMAGE = np.zeros((8, 8, 3), np.uint8)
INPUTS = [(IMAGE,), (np.arange(2),), ("a",), ("1",), (np.array(["a"]),), ([1], [2]), (IMAGE[None], np.eye(1))]
INPUTS += [(IMAGE, np.array([[0.0, 0, 8, 8]]))]


def key(value):
    return digest_of(Walk().pieces(value, DEEPEST))


def two_values(kind, parameter):
    if found := VALUES.get(f"{kind.__name__}.{parameter.name}") or VALUES.get(parameter.name):
        return found
    if isinstance(parameter.default, Enum):
        return list(type(parameter.default))[:2]
    return (False, True) if isinstance(parameter.default, bool) else (1, 2)


def make(kind, changed=None):
    parameters = inspect.signature(kind).parameters.values()
    values = {each: two_values(kind, each)[each.name == changed] for each in parameters}
    named = {each.name: values.pop(each) for each in parameters if each.kind is each.KEYWORD_ONLY}
    return kind(*values.values(), **named)


def test_every_class_and_argument_changes_the_key():
    keys = {}
    for kind in KINDS:
        for name in None, *inspect.signature(kind).parameters.keys() - NO_EFFECT:
            assert keys.setdefault(key(make(kind, name)), (kind, name)) == (kind, name)
    assert len(keys) > 150


@pytest.mark.parametrize("kind", KINDS)
def test_a_call_leaves_the_key(kind):
    transform, worked = make(kind), 0
    for values in [*INPUTS, (b"P6 1 1 255 abc",)]:
        try:
            transform(*values)
            worked += 1
        except (RuntimeError, TypeError, ValueError):
            continue
    assert worked and key(transform) == key(make(kind))


def test_another_process_has_the_same_keys():
    program = (
        "import runpy, sys; own = runpy.run_path(sys.argv[1]); "
        "print(*(own['key'](own['make'](kind)) for kind in own['KINDS']))"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, __file__], text=True)
    assert printed.split() == [key(make(kind)) for kind in KINDS]


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind is not transforms.Slice])
def test_an_argument_at_its_default_is_absent(kind):
    required = [each for each in inspect.signature(kind).parameters.values() if each.default is each.empty]
    recipe = kind(*(two_values(kind, each)[0] for each in required))._recipe()
    assert recipe.given.keys() <= {each.name for each in required} | {"transforms"}  # which every container has


def test_later_changes_count():
    compose, flip = transforms.Compose([abs]), vision.RandomHorizontalFlip()
    compose.transforms.append(flip)
    flip.prob = 0.25
    assert key(compose) == key(transforms.Compose([abs, vision.RandomHorizontalFlip(0.25)]))
    assert key(compose) != key(transforms.Compose([abs, vision.RandomHorizontalFlip()]))


def test_old_classes_have_keys_of_their_own():
    made = [
        c_transforms.Decode(),
        py_transforms.Decode(),
        py_transforms.ToType(ds.int8),
        py_transforms.ToType(ds.int16),
    ]
    made += [py_transforms.Cutout(2), vision.CutOut(2, is_hwc=False), c_transforms.Pad((1, 2)), vision.Pad((1, 2))]
    assert len(set(map(key, made))) == len(made)


def test_every_token_of_a_vocabulary_counts():
    words = list(map(str, range(200_000)))
    first, second = (text.Vocab.from_list([words[0], word, *words[1:]]) for word in "ab")
    before = key(first)
    assert first.ids_to_tokens(1) == "a" and key(first) == before != key(second)
    vocabs = [text.Vocab.from_list(["x", piece]) for piece in ("##abc", "##abd")]
    assert len({key(text.WordpieceTokenizer(vocab, max_bytes_per_token=4)) for vocab in vocabs}) == 2


def test_an_argument_that_is_not_kept_is_named():
    class Forgetful(transforms.Duplicate):
        def __init__(self, times):
            self._times = times

    with pytest.raises(TypeError, match=r"Forgetful must keep its argument as `self.times`"):
        Forgetful(2)._recipe()
