"""Calls that were written against the release still mean the same, and everything public has a fixture."""

import inspect
import pkgutil
from enum import Enum

import pytest
from released.cases import CASES
from released.pins import HOW_TO_ADD, pinned, signature

import streamlib as ds
from streamlib import slots, text, transforms, vision

NAMES = pinned("names")
# These make no rows of their own.
NOT_STEPS = """
    create_dict_iterator create_tuple_iterator explain get_batch_size get_class_indexing get_col_names get_dataset_size
    get_repeat_count num_classes output_shapes output_types to_torch"""
NOT_PINNED = {"cu_seq_lens", "Dataset", "BatchDataset", "RepeatDataset", "Vocab", *NOT_STEPS.split()}
NOT_PINNED |= {"save", "to_mindspore", "to_paddle", "patch_accelerate", "compile_kernels"}  # nor do these


def broken(then, now):
    """What a caller would notice, if anything."""
    if isinstance(then, str) or not then:
        return isinstance(then, str) and then != now
    by_name = {name: (kind, default) for name, kind, default in now}
    placed_then, placed_now = (
        [name for name, kind, _ in each if kind.startswith("POSITIONAL")] for each in (then, now)
    )
    if placed_now[: len(placed_then)] != placed_then:
        return True
    for name, kind, default in then:
        if kind.startswith("VAR"):
            if kind not in [kind for _, kind, _ in now]:
                return True
        elif (
            name not in by_name
            or default not in (None, by_name[name][1])
            or by_name[name][0] not in (kind, "POSITIONAL_OR_KEYWORD")
        ):
            return True
    known = [name for name, _, _ in then]
    return any(name not in known and default is None and not kind.startswith("VAR") for name, kind, default in now)


@pytest.mark.parametrize("module", sorted({name.partition(":")[0] for name in NAMES}))
def test_names_and_signatures(module):
    faults = []
    for name, then in NAMES.items():
        if name.startswith(module + ":"):
            value = pkgutil.resolve_name(name)
            if isinstance(then, dict):
                assert value is pkgutil.resolve_name(then["same as"]), name
            elif value is not ds.Tensor and broken(then, signature(value)):  # its constructor is NumPy's own
                faults.append(f"{name} was {then}, and is {signature(value)}")
            if listed := getattr(pkgutil.resolve_name(module), "__all__", None):
                assert name.partition(":")[2].partition(".")[0] in listed, f"{name} has left __all__"
    assert faults == []


@pytest.mark.parametrize(
    ("now", "breaks"),
    [
        (lambda a, b=1, c=2, *, d=3: 0, False),
        (lambda a=0, b=1: 0, False),
        (lambda a, b=2: 0, True),
        (lambda a, c=0, b=1: 0, True),
        (lambda a, *, b=1: 0, True),
        (lambda a, b=1, *, c: 0, True),
        (lambda a: 0, True),
    ],
)
def test_what_counts_as_a_break(now, breaks):
    now.__module__ = "streamlib"
    then = [["a", "POSITIONAL_OR_KEYWORD", None], ["b", "POSITIONAL_OR_KEYWORD", "1"]]
    assert broken(then, signature(now)) == breaks


def test_every_operator_has_a_fixture():
    def classes(*modules):
        found = {name: getattr(module, name) for module in modules for name in module.__all__}
        return {name: kind for name, kind in found.items() if inspect.isclass(kind) and not issubclass(kind, Enum)}

    wanted = {name for name, kind in classes(ds, slots).items() if issubclass(kind, ds.Dataset | ds.Sampler)}
    wanted |= {*classes(transforms, vision, text), *ds.Shuffle.__members__, *ds.ErrorSamplesMode.__members__}
    wanted |= {name for name in dir(ds.Dataset) if name[0] != "_"}
    wanted |= {name for name in ds.__all__ if inspect.isfunction(getattr(ds, name))} - {"profile"}
    missing = wanted - NOT_PINNED - {word for name in pinned("rows") for word in name.split()}
    assert not missing, f"No fixture pins {sorted(missing)}. {HOW_TO_ADD}"


def test_every_case_has_a_fixture():
    assert not CASES.keys() - pinned("rows").keys(), "Run tools/pin_release.py NEW_LABEL to write the new cases."
