"""The manual's code runs, its links lead somewhere, and it lists the public names."""

import importlib
import json
import re
import runpy
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import rows

import streamlib as ds

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEED_EXTRAS = {"README.md", "pytorch.md", "clusters.md"}  # `make test-all` runs these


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
    "page", [page for page in PAGES if code(page) and page.name not in NEED_EXTRAS], ids=lambda page: page.name
)
def test_a_pages_code_runs_beside_a_users_own_workers_module(page, tmp_path):
    run_page(page, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    ("module", "pages"),
    [
        ("", ["api"]),
        (".config", ["api", "mindspore"]),
        (".transforms", ["transforms"]),
        (".text", ["transforms"]),
        (".vision", ["vision"]),
        (".slots", ["slots"]),
    ],
)
def test_every_public_name_is_in_the_manual(module, pages):
    words = set(re.findall(r"\w+", "".join((ROOT / "docs" / f"{page}.md").read_text() for page in pages)))
    names = importlib.import_module(f"streamlib{module}").__all__
    names = names + [name for name in dir(ds.Dataset) if not module and name[0] != "_"]
    assert [name for name in names if name not in words and name.replace("get_", "set_") not in words] == []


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


def test_the_cifar_example(inputs):
    printed, create = example("cifar10", inputs)
    assert printed.splitlines() == [
        f"{rows} rows in {n} batches of [[32, 3, 64, 64], [32]]" for rows, n in [(64, 2), (70, 3)]
    ]
    images, labels = rows(create(inputs, False))[0]
    red = np.fromfile(inputs / "test_batch.bin", np.uint8, 2)[1]
    assert images[0, 0, 0, 0] == pytest.approx((red / 255 - 0.4914) / 0.2023, abs=1e-5)
    assert (labels.dtype, labels[:3].tolist()) == (np.int32, [0, 1, 2])


def test_the_imagenet_example(inputs):
    printed, create = example("imagenet", inputs / "train", 2, 1)
    assert printed.splitlines() == [f"epoch {epoch} {[(4, 3, 224, 224)] * 2}" for epoch in range(2)]
    labels = [
        label for rank in range(2) for _, batch in rows(create(inputs / "train", True, 2, rank)) for label in batch
    ]
    assert sorted(labels) == [0] * 8 + [1] * 8


def test_the_mnist_example(inputs):
    printed, create = example("mnist", inputs)
    assert printed.strip() == str([(32, 1, 32, 32)] * 2)
    assert "pool" in create(inputs, True).explain().splitlines()[2]  # the shuffle has moved to the indices
    assert rows(create(inputs, False))[0][0].mean() == pytest.approx((0.5 - 0.1307) / 0.3081, abs=0.05)


def test_the_bert_example(inputs):
    printed, create = example("bert_tnews", inputs / "tnews.json", inputs / "vocab.txt")
    ((ids, mask, segments, labels),) = rows(create(inputs / "tnews.json", str(inputs / "vocab.txt"), False, length=8))
    assert ids.tolist() == [[2, 4, 5, 8, 9, 1, 3, 0], [2, 7, 7, 7, 7, 7, 7, 3]]
    assert (mask.sum(1).tolist(), segments.any(), labels.tolist()) == ([7, 8], False, [14, 14])
    assert "input_ids" in printed
