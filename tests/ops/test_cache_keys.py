"""What a named cache notices of the user's own modules, and of objects that are not written in Python."""

import importlib
import json
import sys
import warnings
from decimal import Decimal

import cv2
import numpy as np
import pyarrow as pa
import pytest
from support import debug_mode, numbers, output_of, values
from tokenizers import Tokenizer, models

import streamlib as ds

pytestmark = pytest.mark.filterwarnings("error::streamlib.PipelineWarning")

CLEAN = "def clean(x):\n    return x * K\n"
MODULES = {
    "function": ("import mine\nf = lambda x: mine.clean(x)", {"mine.py": CLEAN}),
    "constant": ("import mine\nf = lambda x: x * mine.SCALE", {"mine.py": "SCALE = K"}),
    "package": ("import mine.text\nf = lambda x: mine.text.clean(x)", {"mine/text.py": CLEAN}),
    "second module": (
        "import mine\nf = lambda x: mine.outer(x)",
        {"mine.py": "import mine_too\ndef outer(x): return mine_too.clean(x)", "mine_too.py": CLEAN},
    ),
    "attribute": (
        "import mine\nclass A:\n def __call__(self, x): return self.module.clean(x)\nf = A()\nf.module = mine",
        {"mine.py": CLEAN},
    ),
    "getattr": ("import mine\nname = 'clean'\nf = lambda x: getattr(mine, name)(x)", {"mine.py": CLEAN}),
    "import inside": ("def f(x):\n from mine import clean\n return clean(x)", {"mine.py": CLEAN}),
    "relative import inside": (
        "def f(x):\n import mine\n return mine.text.clean(x)",
        {"mine/__init__.py": "from . import text", "mine/text.py": CLEAN},
    ),
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Writes the modules, imports them afresh, and returns the rows of the program's `f` with a cache and without."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(program, files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        importlib.invalidate_caches()
        exec(program, names := {"__name__": "__main__"})
        with debug_mode():
            found = [values(numbers(3).map(names["f"]).cache(tmp_path / "cache")) for _ in range(2)]
            assert found == [values(numbers(3).map(names["f"]))] * 2
        for name in [name for name in sys.modules if name.startswith("mine")]:
            del sys.modules[name]
        return len(list((tmp_path / "cache").iterdir()))

    return run


@pytest.mark.parametrize("case", MODULES)
def test_an_edit_in_the_users_own_module_makes_it_stale(run, case):
    program, files = MODULES[case]
    counts = [run(program, {name: text.replace("K", k) for name, text in files.items()}) for k in "121"]
    assert counts == [1, 2, 2]


def test_the_rest_of_a_module_does_not_count(run):
    for k in "12":
        text = f"import time\nSTARTED = time.time()\ndef other(): return {k}\ndef clean(x): return x"
        assert run("import mine\nf = lambda x: mine.clean(x)", {"mine.py": text}) == 1


def test_a_library_does_not_count(run, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    for k in "12":
        files = {"site-packages/mine.py": f"def clean(x): return x + 0 * {k}"}
        assert run("import mine\nf = lambda x: mine.clean(x)", files) == 1


def tokenizer(k):
    return Tokenizer(models.WordLevel({"?": 0, "a": k}, unk_token="?"))


OBJECTS = {
    "tokenizer": (tokenizer, lambda made: json.loads(made.to_str())["model"]["vocab"]["a"]),
    "its method": (lambda k: tokenizer(k).to_str, lambda made: json.loads(made())["model"]["vocab"]["a"]),
    "Arrow table": (lambda k: pa.table({"n": [k]}), lambda made: made["n"][0].as_py()),
    "Decimal": (Decimal, int),
    "memoryview": (lambda k: memoryview(bytes([k])), lambda made: made[0]),
    "seeded generator": (np.random.default_rng, lambda made: made.bit_generator.seed_seq.entropy),
}


@pytest.mark.parametrize("case", OBJECTS)
def test_another_object_in_c_or_rust_makes_it_stale(tmp_path, case):
    make, use = OBJECTS[case]
    for k in (1, 2, 1):
        with debug_mode():  # with one worker, as in a pool a generator's own seed has no effect
            mapped = numbers(1).map(lambda x, made=make(k): use(made), num_parallel_workers=1)  # noqa: B008
            assert values(mapped.cache(tmp_path)) == [k]
    assert len(list(tmp_path.iterdir())) == 2


def test_another_generator_object_makes_it_stale(tmp_path):
    def rows(k):
        yield k

    assert [values(ds.GeneratorDataset(rows(k), ["x"]).cache(tmp_path)) for k in (1, 2)] == [[1], [2]]


def test_an_object_that_cannot_be_seen_into_gets_one_warning(tmp_path):
    both = cv2.createCLAHE(), cv2.createCLAHE()
    dataset = numbers(2).map(lambda x: len(both))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert values(dataset.cache(tmp_path)) == values(dataset.cache()) == [2, 2]
    [warning] = [each for each in caught if each.category is ds.PipelineWarning]
    assert "cannot notice a change to the cv2.CLAHE in map(<lambda>)" in str(warning.message)
    assert warning.filename == __file__


@pytest.mark.slow
def test_ordinary_objects_give_no_warning_and_the_same_key_in_each_process(tmp_path, monkeypatch):
    program = """
        import functools, logging, queue, random, sqlite3, threading, tokenizers
        tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({"a": 0, "b": 1, "ab": 2}, [("a", "b")]))
        square = functools.cache(lambda x: x * x)
        held = [threading.Lock(), threading.local(), logging.getLogger("mine"), open(__file__), queue.Queue()]
        held += [sqlite3.connect(":memory:"), random.Random(), np.random.default_rng(), set("abcdef"), object()]
        if sys.argv[1] == "2":
            square(3), held[3].read()
        dataset = ds.NumpySlicesDataset([1]).map(lambda x: square(len(held)) + bool(tokenizer.to_str()))
        print(*[x for (x,) in dataset.cache("cache")], *os.listdir("cache"))
    """
    outputs = []
    for salt in "12":
        monkeypatch.setenv("PYTHONHASHSEED", salt)
        outputs.append(output_of(tmp_path, program, salt))
    assert outputs[0] == outputs[1]
    assert outputs[0].startswith("101 ")
