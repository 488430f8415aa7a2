"""Each of MindSpore's public names is here with its arguments, or is listed as missing."""

import inspect
import re
from enum import Enum
from pathlib import Path

import mindspore.dataset as md
import mindspore.mindrecord
import pytest

import streamlib as ds
import streamlib.mindrecord
from streamlib._base import compat

MODULES = {
    "": (md, ds),
    "config": (md.config, ds.config),
    "mindrecord": (mindspore.mindrecord, streamlib.mindrecord),
    "text": (md.text, ds.text),
    "transforms": (md.transforms, ds.transforms),
    "vision": (md.vision, ds.vision),
    "Dataset": (md.GeneratorDataset, ds.Dataset),
}
# MindSpore's engine uses these among its own classes. Its manual has none of them.
INTERNAL = """
    copy_batch_size create_ir_tree get_sync_notifiers is_sharded is_shuffled is_sync iterator_bootstrap parse
    parse_tree post_parse pre_parse pre_process prepare_multiprocessing not_random"""


def public_names(module):
    if hasattr(module, "__all__") or inspect.isclass(module):
        names = getattr(module, "__all__", dir(module))
    else:
        names = [name for name, value in vars(module).items() if callable(value)]
    return {name for name in names if name[0] != "_" and hasattr(module, name)} - set(INTERNAL.split())


def listed(package):
    return {name for names in compat._LACKING[package].values() for name in names.split()}


@pytest.mark.parametrize("package", MODULES)
def test_the_names_that_are_listed_as_missing_are_those_that_are(package):
    theirs, ours = MODULES[package]
    assert {name for name in public_names(theirs) if not hasattr(ours, name)} - listed(package) == set()
    assert {name for name in listed(package) if hasattr(ours, name)} == set()


def parameters(value):
    return [name for name in inspect.signature(value).parameters if name not in ("self", "args", "kwargs")]


@pytest.mark.parametrize("package", MODULES)
def test_the_other_names_take_mindspores_arguments(package):
    theirs, ours = MODULES[package]
    lacking = {}
    for name in public_names(theirs) - listed(package):
        their, our = getattr(theirs, name), getattr(ours, name)
        if inspect.isclass(their) and issubclass(their, Enum):
            lacking[name] = set(their.__members__) - set(our.__members__)
        elif callable(their):
            lacking[name] = set(parameters(their)) - set(parameters(our))
    assert {name: each for name, each in lacking.items() if each} == {}


def test_the_manual_lists_what_is_missing():
    page = (Path(__file__).parents[3] / "docs" / "mindspore.md").read_text()
    table = page.split("## What is missing")[1].split("\n## ")[0]
    named = {name for cell in re.findall(r"^\| (.*?) \|", table, re.MULTILINE) for name in re.findall(r"`(\w+)`", cell)}
    missing = {name for package in MODULES for name in listed(package)}
    assert named - missing == set()
    of_today = {name for package, (theirs, _) in MODULES.items() for name in listed(package) & public_names(theirs)}
    assert {name for name in of_today - named if not name.endswith("Dataset")} == set()  # those go by their kind
