"""A run of transforms gives the same bytes, draws and errors compiled, fused plainly, and one transform at a time."""

import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import debug_mode, exact, output_of, rows, until_fault

import streamlib as ds
from streamlib import vision as v
from streamlib._base.randomness import Draws
from streamlib._ops.map import Map
from streamlib._plan import rewrite
from streamlib.transforms import Compose, TypeCast
from streamlib.transforms.base import in_turn
from streamlib.transforms.fusion import Fused, fused
from streamlib.vision import Border, py_transforms

TYPES = ["bool", "uint8", "int16", "int64", "float16", "float32", "float64"]
AUGMENT = [v.RandomCrop(32, 4), v.RandomHorizontalFlip(), v.Normalize([1, 2, 3], [4, 5, 6]), v.HWC2CHW()]


def any_transform(chooser, channels, depth=0):
    def numbers(count, least, most):
        return [chooser.randint(least, most) for _ in range(count)]

    def levels():
        count = chooser.choice([1, channels, channels])
        return [chooser.uniform(0, 200) for _ in range(count)], [chooser.uniform(1, 70) for _ in range(count)]

    size, margins, mode = numbers(2, 1, 9), numbers(4, 0, 5), chooser.choice([Border.CONSTANT, *Border])
    fill, coin = chooser.choice([0, 0, 200, (1, 2, 3)]), chooser.random() < 0.75
    makers = [
        lambda: v.Crop(numbers(2, 0, 2), numbers(2, 1, 4)),
        lambda: v.CenterCrop(size),
        lambda: v.RandomCrop(size, margins, coin, fill, mode),
        lambda: v.RandomCrop(size, None, True, fill, mode),
        lambda: v.Pad(margins, fill, mode),
        v.HorizontalFlip,
        v.VerticalFlip,
        v.RandomHorizontalFlip,
        v.RandomVerticalFlip,
        v.HWC2CHW,
        lambda: v.ToTensor(chooser.choice(["float32", "float16", "float64"])),
        lambda: v.Rescale(chooser.uniform(-2, 2), chooser.uniform(-9, 9)),
        lambda: v.Normalize(*levels(), coin),
        lambda: v.Normalize(*levels()),
        lambda: v.NormalizePad(*levels(), chooser.choice(["float32", "float16"]), coin),
        lambda: py_transforms.Normalize(*levels()),
        lambda: TypeCast(chooser.choice(TYPES)),
        lambda: v.Resize(size, v.Inter.NEAREST),
        lambda: Compose([any_transform(chooser, channels, depth + 1) for _ in range(2)]),
    ]
    return chooser.choice(makers[: -1 if depth > 1 else None])()


def any_column(chooser):
    shape = [chooser.choice([1, 5]), chooser.randint(1, 12), chooser.randint(1, 12)]
    if chooser.random() < 0.04:  # beyond a chunk
        shape[1:] = chooser.randint(60, 200), chooser.randint(60, 200)
    shape += chooser.choice([[], [1], [2], [3], [3], [3], [4], [7]])
    column = np.random.RandomState(chooser.getrandbits(32)).randint(0, 256, shape)
    column = column.astype(chooser.choice(["uint8"] * 14 + TYPES))
    column = chooser.choice([column, column, np.asfortranarray(column), column[:, ::-1, ::2]])
    column.flags.writeable = False
    return column


def one_at_a_time(run, draws, image):
    for each in run:
        own = draws.branch() if each._random else draws
        image = one_at_a_time(each.transforms, own, image) if isinstance(each, Compose) else each._row(own, image)
    return image


def outcome(function, *arguments):
    try:
        return exact(function(*arguments))
    except RuntimeError as error:
        return str(error)


def check_random_runs(seed, count):
    """Returns how many of them ended in the kernel."""
    chooser, compiled = random.Random(seed), 0
    for _ in range(count):
        column = any_column(chooser)
        channels = column.shape[3] if column.ndim == 4 else 1
        run = [any_transform(chooser, channels) for _ in range(chooser.randint(2, 5))]
        keys = [chooser.getrandbits(64) for _ in column]
        apart, (whole,) = [Draws(key) for key in keys], fused(run)
        expected = [outcome(one_at_a_time, run, draws, image) for draws, image in zip(apart, column, strict=True)]
        assert [outcome(whole._row, Draws(key), image) for key, image in zip(keys, column, strict=True)] == expected
        for each in whole, Fused(run, True):
            draws = Draws(np.array(keys, np.uint64))
            made = each._column(draws, column)
            if any(isinstance(row, str) for row in expected):
                assert made is None
                continue
            assert (list(map(exact, made)), draws.drawn) == (expected, apart[0].drawn)
            assert made.flags.c_contiguous and made.flags.writeable and not np.shares_memory(made, column)
        compiled += made is not None and column.dtype == np.uint8 and whole.suits_kernel(column.shape[1:])
    return compiled


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:invalid value")
def test_random_runs():
    assert check_random_runs(0, 1200) > 150


def test_a_long_run_against_numpy():
    images = np.random.RandomState(0).randint(0, 256, (3, 6, 5, 3), np.uint8)
    run = [v.Pad(1, (7, 8, 9)), v.Rescale(0.5, 1), v.Pad(3, 0, Border.REFLECT), v.VerticalFlip(), v.Crop((1, 2), 9)]
    expected = np.empty((3, 8, 7, 3), np.float32)
    expected[...] = 7, 8, 9
    expected[:, 1:-1, 1:-1] = images
    expected = np.pad(expected / 2 + 1, ((0, 0), (3, 3), (3, 3), (0, 0)), "reflect")[:, ::-1][:, 1:10, 2:11]
    for compiled in False, True:
        assert exact(Fused([*run, v.HWC2CHW()], compiled)._column(Draws(0), images)) == exact(
            expected.transpose(0, 3, 1, 2)
        )


def test_pil_images_frames_and_masks_go_through_a_run_as_through_its_members():
    image = np.random.RandomState(0).randint(0, 256, (40, 36, 3), np.uint8)
    tensor = [*AUGMENT[:2], v.ToTensor(), v.Normalize([1, 2, 3], [4, 5, 6], False)]
    for run, values in [
        (tensor, (Image.fromarray(image),)),
        ([v.CenterCrop(33), v.Normalize([1], [2]), v.RandomVerticalFlip()], (Image.fromarray(image),)),
        ([AUGMENT[2], *AUGMENT[:2]], (np.stack([image, image[::-1]]),)),
        (AUGMENT[:2], (image, image[..., 0])),
    ]:
        for key in range(4):
            together, apart = (list(in_turn(each, Draws(key), values)) for each in (fused(run), run))
            assert exact(together) == exact(apart)


def test_a_bad_row_in_a_run_arrives_after_those_before_it():
    images = np.zeros((50, 4, 4, 1), np.uint8)
    images[30, 0, 0] = 200  # which the crop would drop
    run = [v.Rescale(2, 0), TypeCast(ds.uint8), v.Crop((1, 1), 2)]
    dataset = ds.NumpySlicesDataset({"image": images}, shuffle=False).map(run)
    got, error = until_fault(dataset.create_tuple_iterator(num_epochs=1))
    assert len(got) == 30 and "row 30" in str(error) and "400.0 is out of range" in str(error)


@pytest.fixture
def cifar(tmp_path, monkeypatch):
    """300 images, of which 200 count as many."""
    monkeypatch.setattr("streamlib._ops.map.KERNEL_BYTES", 200 * 3072)
    np.random.RandomState(0).randint(0, 256, (300, 3073), np.uint8).tofile(tmp_path / "data_batch_1.bin")
    return ds.Cifar10Dataset(tmp_path)


def is_compiled(dataset):
    return any(op._compiled for op in rewrite.tuned(dataset._node).ops() if isinstance(op, Map))


def test_only_many_uint8_images_that_are_moved_and_computed_with_are_compiled(cifar):
    assert is_compiled(cifar.map(AUGMENT, "image"))
    assert is_compiled(cifar.map(TypeCast(ds.int32), "label").filter(lambda *_: True).map(Compose(AUGMENT), "image"))
    assert not is_compiled(cifar.take(199).map(AUGMENT, "image"))
    assert not is_compiled(cifar.map(AUGMENT[:2], "image"))
    assert not is_compiled(cifar.map(AUGMENT[2:], "image"))
    assert not is_compiled(cifar.map([v.CutOut(3), *AUGMENT], "image"))
    assert not is_compiled(cifar.map(lambda image: image / 2, "image").map(AUGMENT, "image"))
    assert not is_compiled(cifar.batch(1).map(AUGMENT[:3], "image"))
    assert not is_compiled(cifar.map(AUGMENT, "label"))


@pytest.mark.slow_except("fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_compiled_map_gives_the_bytes_of_single_rows(cifar, method):
    ds.config.set_seed(3)
    ds.config.set_multiprocessing_start_method(method)
    dataset = cifar.map(AUGMENT, "image", num_parallel_workers=2).batch(128)
    dataset._become(rewrite.tuned(dataset._node))
    with debug_mode():
        expected = exact(rows(cifar.map([lambda image: image, *AUGMENT], "image").batch(128)))
        here = rows(dataset)
    for got in here, rows(dataset):
        assert exact(got) == expected
        assert all(images.flags.c_contiguous and images.flags.writeable for images, _ in got)


@pytest.mark.slow
def test_the_kernel_is_loaded_only_where_it_pays(tmp_path):
    program = """
        import sys
        import numpy as np
        import streamlib as ds
        from streamlib import vision as v

        def loads(images, *run):
            ds.config.set_debug_mode(True)
            next(iter(ds.NumpySlicesDataset({"image": images}).map(list(run)).batch(8)))
            return "llvmlite" in sys.modules

        many = np.zeros((30_000, 32, 32, 3), np.uint8)
        crop, scale = v.RandomCrop(28), v.ToTensor()
        print(loads(many[:500], crop, scale), loads(many, scale), loads(many.view(np.int8), crop, scale))
        print(loads(many, crop, scale))
    """
    assert output_of(tmp_path, program).split() == ["False", "False", "False", "True"]


@pytest.mark.slow
def test_the_kernel_stays_in_bounds(tmp_path):
    script = "import test_fusion; assert test_fusion.check_random_runs(1, 200)"
    paths = os.pathsep.join(map(str, Path(__file__).parents[:3]))
    environment = os.environ | {"PYTHONPATH": paths, "NUMBA_CACHE_DIR": ".", "NUMBA_BOUNDSCHECK": "1", "NUMBA_OPT": "0"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
