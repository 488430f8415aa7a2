"""The manual's code runs, its links lead somewhere, and every public name has a docstring."""

import doctest
import importlib.util
import inspect
import json
import pkgutil
import re
import runpy
import shutil
import struct
import subprocess
import sys
from enum import Enum
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import rows

import streamlib as ds

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
# `make test-all` or `make test-peers` runs these.
NEED_EXTRAS = {"README.md", "dataloader.md", "mindspore-paddle.md", "pytorch.md", "ray.md", "trainers.md"}
MADE_BY_STREAMLIB = {"Dataset", "BatchDataset", "RepeatDataset", "BatchInfo"}


def page_id(page):
    return str(page.relative_to(ROOT))


def code(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE))


def run(*arguments, folder=None):
    done = subprocess.run([sys.executable, *map(str, arguments)], cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def run_page(page, folder):
    shutil.copytree(ROOT / "testdata", folder / "testdata")
    (folder / "workers.py").write_text("raise ImportError('the user has a module of this name')")
    (folder / "page.py").write_text(code(page))
    return run("page.py", folder=folder)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] * (page.parent.name in ("formats", "recipes")))
        for page in PAGES
        if code(page) and page.name not in NEED_EXTRAS
    ],
    ids=page_id,
)
def test_a_pages_code_runs_beside_a_users_own_workers_module(page, tmp_path):
    run_page(page, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_page_is_in_the_sites_navigation():
    listed = set(re.findall(r"[\w/-]+\.md", (ROOT / "mkdocs.yml").read_text()))
    assert listed == {str(page.relative_to(ROOT / "docs")) for page in (ROOT / "docs").rglob("*.md")}


@pytest.mark.slow
def test_the_built_reference_shows_every_public_name(tmp_path):
    """A strict build passes even when a module's page is empty."""
    pytest.importorskip("mkdocstrings")
    build = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    shown = {name for page in tmp_path.glob("reference/*.html") for name in re.findall('id="(.*?)"', page.read_text())}
    modules = [ds, ds.config, ds.mindrecord, ds.slots, ds.text, ds.transforms, ds.vision]
    names = {f"{each.__name__}.{name}" for each in modules for name in each.__all__ if callable(getattr(each, name))}
    assert names - shown == set()


def public_objects():
    """Every function, class, method and property that the reference shows, once each. A loader needs its framework."""
    found = {}
    for name in re.findall(r"^::: (.*)", "".join(map(Path.read_text, PAGES)), re.MULTILINE):
        if all(map(importlib.util.find_spec, re.findall(r"_frameworks\.(\w+)", name))):
            value = pkgutil.resolve_name(name)
            found |= {value: name} | {getattr(value, each): f"{name}.{each}" for each in getattr(value, "__all__", [])}
    for kind, name in list(found.items()):
        for base in getattr(kind, "__mro__", []):
            for member, value in vars(base).items() if base.__module__.startswith("streamlib") else []:
                if member[0] != "_" and (inspect.isroutine(value) or isinstance(value, property)):
                    found.setdefault(getattr(value, "__func__", value), f"{name}.{member}")
    return {name: value for value, name in found.items() if not isinstance(value, ds.dtype.DType)}


PUBLIC = public_objects()
DOCTESTS = [name for name, value in PUBLIC.items() if ">>>" in (value.__doc__ or "")]


def needs_torch(name):
    return bool(re.search(r"(>>>|\.\.\.) .*torch", PUBLIC[name].__doc__))


def run_doctest(name):
    names = {"np": np, "ds": ds, "__name__": "example"}
    test = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, 0)
    assert doctest.DocTestRunner().run(test) == (0, len(test.examples))


@pytest.mark.parametrize("name", [name for name in DOCTESTS if not needs_torch(name)])
def test_a_docstrings_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_doctest(name)


def arguments(name, value):
    """Those that a user passes. There are none to a class that only streamlib makes, or that Python defines."""
    if inspect.isclass(value):
        made_for_users = "._" not in name and value.__name__ not in MADE_BY_STREAMLIB
        value = value.__init__ if made_for_users and not issubclass(value, Enum) else None
    found = inspect.signature(value).parameters if inspect.isfunction(value) else []
    return [each for each in found if each not in ("self", "cls") and each[0] != "_"]


def test_every_public_name_has_a_docstring_with_its_arguments():
    faults = []
    for name, value in PUBLIC.items():
        described = re.findall(r"^ +\**(\w+):", (value.__doc__ or "").partition("Args:")[2], re.MULTILINE)
        faults += [f"{name}: {each}" for each in arguments(name, value) if each not in described]
        faults += [] if value.__doc__ else [name]
    assert faults == []


@pytest.mark.slow
def test_the_demo_prints_its_plan_a_batch_and_its_speed():
    assert re.search(
        r"pool of.*features of shape \(256, 4\).*150,000 rows in .* rows/s", run(ROOT / "tools/demo.py"), re.DOTALL
    )


def write_example_inputs(folder):
    chance = np.random.default_rng(0)
    for name in ("data_batch_1.bin", "test_batch.bin"):
        records = chance.integers(0, 256, (70, 3073), np.uint8)
        records[:, 0] = np.arange(70) % 10
        records.tofile(folder / name)
    for prefix in ("train", "t10k"):
        (folder / f"{prefix}-images-idx3-ubyte").write_bytes(
            struct.pack(">4I", 2051, 64, 28, 28) + chance.bytes(64 * 784)
        )
        (folder / f"{prefix}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 2049, 64) + bytes(range(8)) * 8)
    for number in range(16):
        (path := folder / "train" / f"n{number // 8}" / f"{number:02}.JPEG").parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(chance.integers(0, 256, (9, 12, 3), np.uint8)).resize((320, 200 + 20 * number)).save(path)
    (folder / "vocab.txt").write_text(
        "\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *"今天下雨", "ip", "##hone"]), "utf-8"
    )
    news = [
        {"label": "116", "label_desc": "", "sentence": sentence, "keywords": ""}
        for sentence in ("今天iPhone!", "雨" * 30)
    ]
    (folder / "tnews.json").write_text("\n".join(map(json.dumps, news)))


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    write_example_inputs(folder := tmp_path_factory.mktemp("inputs"))
    return folder


def example(name, *arguments):
    """Runs it as a script. Returns what it prints, and its function that makes the dataset."""
    path = ROOT / "docs" / "examples" / f"{name}.py"
    return run(path, *arguments), runpy.run_path(str(path))["create_dataset"]


@pytest.mark.slow
def test_the_cifar_example(inputs):
    printed, create = example("cifar10", inputs)
    assert printed.splitlines() == [
        f"{rows} rows in {n} batches of [[32, 3, 64, 64], [32]]" for rows, n in [(64, 2), (70, 3)]
    ]
    images, labels = rows(create(inputs, False))[0]
    red = np.fromfile(inputs / "test_batch.bin", np.uint8, 2)[1]
    assert images[0, 0, 0, 0] == pytest.approx((red / 255 - 0.4914) / 0.2023, abs=1e-5)
    assert (labels.dtype, labels[:3].tolist()) == (np.int32, [0, 1, 2])


@pytest.mark.slow
def test_the_imagenet_example(inputs):
    printed, create = example("imagenet", inputs / "train", 2, 1)
    assert printed.splitlines() == [f"epoch {epoch} {[(4, 3, 224, 224)] * 2}" for epoch in range(2)]
    labels = [
        label for rank in range(2) for _, batch in rows(create(inputs / "train", True, 2, rank)) for label in batch
    ]
    assert sorted(labels) == [0] * 8 + [1] * 8


@pytest.mark.slow
def test_the_mnist_example(inputs):
    printed, create = example("mnist", inputs)
    assert printed.strip() == str([(32, 1, 32, 32)] * 2)
    assert "pool" in create(inputs, True).explain().splitlines()[2]  # the shuffle has moved to the indices
    assert rows(create(inputs, False))[0][0].mean() == pytest.approx((0.5 - 0.1307) / 0.3081, abs=0.05)


@pytest.mark.slow
def test_the_bert_example(inputs):
    printed, create = example("bert_tnews", inputs / "tnews.json", inputs / "vocab.txt")
    ((ids, mask, segments, labels),) = rows(create(inputs / "tnews.json", str(inputs / "vocab.txt"), False, length=8))
    assert ids.tolist() == [[2, 4, 5, 8, 9, 1, 3, 0], [2, 7, 7, 7, 7, 7, 7, 3]]
    assert (mask.sum(1).tolist(), segments.any(), labels.tolist()) == ([7, 8], False, [14, 14])
    assert "input_ids" in printed
