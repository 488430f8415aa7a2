"""How a case is run and summed up, both when its fixture is written and when it is checked."""

import hashlib
import importlib
import inspect
import json
import shutil
import sys
import warnings
from contextlib import chdir, contextmanager
from enum import Enum
from functools import cache
from pathlib import Path

import numpy as np

import streamlib as ds

FIXTURES = Path(__file__).with_name("fixtures")
END = "end of epoch"
PLATFORM = f"keys-python3{sys.version_info.minor}-numpy{np.__version__[0]}"  # what a cache key may depend on
HOW_TO_ADD = (
    "Add a case to tests/released/cases.py with that word in its name, then run tools/pin_release.py NEW_LABEL."
)


@cache
def pinned(kind):
    """The fixtures of one kind, from all files."""
    found = {}
    for path in sorted(FIXTURES.glob(f"*.{kind}.json")):
        entries = json.loads(path.read_text())
        assert not found.keys() & entries.keys(), f"{path.name} pins again what another file has pinned"
        found |= entries
    return found


@contextmanager
def running(folder, workers=False):
    with chdir(folder), warnings.catch_warnings(action="ignore"):
        for name in ("inner", "outer"):
            shutil.rmtree(name, ignore_errors=True)
        ds.config.set_seed(5)
        ds.config.set_debug_mode(not workers)
        ds.config.set_error_samples_mode(ds.ErrorSamplesMode.RETURN)
        yield


def exact(value):
    if isinstance(value, dict):
        return value
    if hasattr(value, "offsets"):
        return [exact(value.values), exact(value.offsets)]
    if value.dtype.kind in "OSU":
        return [value.dtype.kind, value.tolist()]
    return [value.dtype.str, value.shape, hashlib.sha1(value.tobytes()).hexdigest()]


def coarse(value):
    """An image's means by quarter and channel, or other numbers in hundredths."""
    if value.ndim == 4:
        return [mean for image in value for mean in coarse(image)]
    if value.ndim < 3:
        return np.rint(value * 100.0).astype(int).ravel().tolist()
    image = value if value.shape[-1] <= 3 else 2 * value.transpose(1, 2, 0)  # the fused cases halve it
    quarters = [quarter for half in np.array_split(image, 2) for quarter in np.array_split(half, 2, 1)]
    return [round(float(mean)) for quarter in quarters for mean in quarter.mean((0, 1))]


def digest(rows):
    return f"{len(rows)}:{hashlib.sha1(ascii(rows).encode()).hexdigest()[:16]}"


def run(case, resume=None, stops=()):
    """What its epochs give, or the rest of them, and the states after as many rows and ends of epochs as in `stops`."""
    rows, states = [], []

    def note(row, epoch):
        rows.append(row)
        if len(rows) in stops:
            states.append({"at": len(rows), "epoch": epoch, "state": json.loads(json.dumps(iterator.state_dict()))})

    with case.build().create_tuple_iterator(num_epochs=case.epochs, output_numpy=True) as iterator:
        if resume:
            iterator.load_state_dict(resume["state"])
        for epoch in range(resume["epoch"] if resume else 0, case.epochs):
            for row in iterator:
                if case.coarse:
                    note([str([(v.dtype.str, v.shape) for v in row]), *(n for v in row for n in coarse(v))], epoch)
                else:
                    note(digest(list(map(exact, row))), epoch)
            note(END, epoch + 1)
    return rows, states


def recipes(case):
    """What a state of today's version says of the pipeline."""
    with case.build().create_tuple_iterator() as iterator:
        state = iterator.state_dict()
    return digest([state["version"], sorted(state), state["steps"], state["data"]])


def before_cache(case, peek):
    dataset = case.build()
    if peek:
        dataset.output_shapes()
    return dataset.cache("/proc/self/cwd/outer")


PACKAGES = ["", ".config", ".dtype", ".vision", ".transforms", ".text", ".slots"]
OLD_PATHS = """
    .engine .engine.datasets .engine.samplers .samplers .text.transforms .text.utils .transforms.c_transforms
    .transforms.py_transforms .transforms.transforms .transforms.vision .transforms.vision.c_transforms
    .transforms.vision.py_transforms .vision.c_transforms .vision.py_transforms .vision.transforms .vision.utils"""


def signature(value):
    """An enum member's value; else each parameter as [name, kind, default], where there are any to see."""
    if isinstance(value, Enum):
        return repr(value.value)
    if not str(getattr(value, "__module__", "")).startswith("streamlib") or isinstance(value, type(Enum)):
        return []
    try:
        parameters = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return []
    return [[p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in parameters]


def members(kind):
    """Without those that NumPy or Python gave it."""
    if issubclass(kind, Enum):
        return list(kind.__members__)
    ours = [base for base in kind.__mro__ if base.__module__.startswith("streamlib")]
    special = ("__call__", "__iter__", "__next__", "__len__", "__getitem__", "__add__", "__enter__", "__exit__")
    return sorted({name for base in ours for name in vars(base) if name[0] != "_" or name in special})


def surface():
    """Each public name's signature. One that was seen before under another name gives that name."""
    found, seen = {}, {}
    for path in ["streamlib" + ending for ending in PACKAGES + OLD_PATHS.split()]:
        module = importlib.import_module(path)
        for name in getattr(module, "__all__", None) or [name for name in ds.__all__ if hasattr(module, name)]:
            if path.endswith(".samplers") and "engine" not in path and not name.endswith("Sampler"):
                continue
            value = getattr(module, name)
            owned = {member: getattr(value, member) for member in members(value)} if inspect.isclass(value) else {}
            if id(value) in seen:
                found[f"{path}:{name}"] = {"same as": seen[id(value)]}
                continue
            seen[id(value)] = f"{path}:{name}"
            found[f"{path}:{name}"] = signature(value)
            inherits = inspect.isclass(value) and value is not ds.Dataset and issubclass(value, ds.Dataset)
            for member, each in owned.items():
                if inherits and each is getattr(ds.Dataset, member, None):
                    continue
                found[f"{path}:{name}.{member}"] = signature(each)
    return found
