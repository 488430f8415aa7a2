import importlib
import inspect
import json

import numpy as np
import pytest
from support import exact, output_of

import streamlib as ds
from streamlib import config
from streamlib._base import compat


@pytest.mark.parametrize("path", compat._OLD_PATHS)
def test_an_old_path_in_each_spelling(path):
    module = importlib.import_module(f"streamlib.{path}")
    names = {}
    exec(f"import streamlib.{path} as first; from streamlib.{path} import *; second = ds.{path}", {"ds": ds}, names)
    parent, _, last = module.__name__.rpartition(".")
    exec(f"from {parent} import {last} as third", names)
    assert names["first"] is names["second"] is names["third"] is module
    assert dir(module) and set(dir(module)) <= names.keys()


def test_old_names_are_the_new_classes_unless_they_differed():
    assert ds.engine.datasets.GeneratorDataset is ds.GeneratorDataset
    assert ds.transforms.c_transforms.TypeCast is ds.transforms.TypeCast
    assert ds.text.utils.Vocab is ds.text.Vocab
    assert ds.vision.c_transforms.Inter is ds.vision.utils.Inter is ds.vision.Inter
    assert ds.vision.py_transforms.Decode is not ds.vision.Decode


def test_old_python_transforms():
    old = ds.transforms.py_transforms
    assert exact(old.OneHotOp(2)(np.array([[1]], np.int32))) == exact(np.array([[[0.0, 1.0]]]))
    assert old.OneHotOp(2, 0.5)(np.array(0)).tolist() == [0.75, 0.25]
    assert old.Compose([abs])(-1) == (1,)


@pytest.mark.slow
def test_import_is_light_and_old_paths_reach_spawned_workers(tmp_path):
    program = """
        import streamlib.transforms.py_transforms as old
        heavy = {"pyarrow", "llvmlite", "cv2", "PIL", "tokenizers", "torch"} & sys.modules.keys()
        import streamlib.vision.c_transforms as C

        def flip(row):
            return C.HorizontalFlip()(row[None].astype(np.uint8))

        if __name__ == "__main__":
            ds.config.set_multiprocessing_start_method("spawn")
            data = ds.NumpySlicesDataset({"x": [0]}).map([old.OneHotOp(2), flip])
            print(heavy, [row[0].tolist() for row in data], ds.slots.Slot.__name__)
    """
    assert output_of(tmp_path, program) == "set() [[[0, 1]]] Slot"


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("streamlib", "OBSMindDataset"),
        ("streamlib.mindrecord", "MindPage"),
        ("streamlib.engine", "CelebADataset"),
        ("streamlib.config", "set_video_backend"),
        ("streamlib.text", "JiebaTokenizer"),
        ("streamlib.transforms.c_transforms", "Unique"),
        ("streamlib.vision", "RandomLighting"),
        ("streamlib.vision.py_transforms", "MixUp"),
    ],
)
def test_a_name_that_streamlib_lacks(module, name):
    phrase = f"MindSpore's {name} is not in streamlib"
    with pytest.raises(AttributeError, match=phrase):
        getattr(importlib.import_module(module), name)
    with pytest.raises(ImportError, match=name):
        exec(f"from {module} import {name}")
    with pytest.raises(AttributeError, match=f"module '{module}' has no attribute 'Typo'"):
        importlib.import_module(module).Typo  # noqa: B018


def test_missing_methods():
    assert "MindSpore's device_que is not in streamlib" in str(compat.missing_method("device_que"))
    assert str(compat.missing_method("typo")) == "'Dataset' object has no attribute 'typo'"


@pytest.mark.parametrize("package", ["", "config", "Dataset"])  # a new transform need not be struck off as well
def test_nothing_that_exists_is_listed_as_lacking(package):
    owner = getattr(ds, package) if package else ds
    assert [name for names in compat._LACKING[package].values() for name in names.split() if hasattr(owner, name)] == []


@pytest.fixture
def fresh_switches(monkeypatch):
    monkeypatch.setattr(config, "_switches", {})


@pytest.mark.parametrize(
    ("name", "default", "other"),
    [
        ("auto_num_workers", False, True),
        ("auto_offload", False, True),
        ("autotune_interval", 0, 5),
        ("callback_timeout", 60, 5),
        ("dynamic_shape", False, True),
        ("enable_autotune", False, True),
        ("enable_shared_mem", True, False),
        ("enable_watchdog", True, False),
        ("fast_recovery", True, False),
        ("monitor_sampling_interval", 1000, 5),
        ("numa_enable", False, True),
    ],
)
def test_a_switch_remembers(fresh_switches, name, default, other):
    get, put = getattr(config, f"get_{name}"), getattr(config, f"set_{name}")
    assert get() == default
    put(other)
    assert get() == other
    with pytest.raises(TypeError, match=next(iter(inspect.signature(put).parameters))):
        put("yes")


def test_iterator_mode(fresh_switches):
    config.set_iterator_mode(parallel_convert=True)
    assert config.get_iterator_mode() == {"do_copy": False, "parallel_convert": True}


def test_load(tmp_path):
    settings = {"seed": 7, "numParallelWorkers": 3, "opConnectorSize": 4, "error_samples_mode": 2, "rowsPerBuffer": 1}
    (tmp_path / "a.json").write_text(json.dumps(settings), "utf-8-sig")
    config.load(tmp_path / "a.json")
    assert (config.get_seed(), config.get_num_parallel_workers(), config.get_prefetch_size()) == (7, 3, 4)
    assert config.get_error_samples_mode() is ds.ErrorSamplesMode.SKIP


@pytest.mark.parametrize(
    ("content", "phrase"),
    [("{", "not JSON"), ("[]", "one JSON object"), ('{"sed": 1}', "'sed' is not a"), ('{"seed": -1}', "key 'seed'")],
)
def test_load_refuses(tmp_path, content, phrase):
    (tmp_path / "a.json").write_text(content)
    with pytest.raises(ValueError, match=f"a.json.*{phrase}"):
        config.load(tmp_path / "a.json")


def test_a_compose_may_be_appended_to_before_it_is_used():
    chain = ds.transforms.Compose([ds.transforms.TypeCast(ds.int32)])
    chain.transforms.append(lambda x: x + 1)
    assert [int(x) for (x,) in ds.NumpySlicesDataset([1.5]).map(chain)] == [2]
