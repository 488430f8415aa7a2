"""What streamlib.DataLoader promises, and torch's does not."""

import os
import random
import signal
import time
from itertools import islice

import numpy as np
import psutil
import pytest
import torch
from loaders import Rows, Stream, draws, plain, seed_everything
from support import children, held, output_of
from test_docs import ROOT, run_page
from torch.utils import data

import streamlib as ds
from streamlib._frameworks.torch.data_loader import iterator as iterator_module
from streamlib._frameworks.torch.pinning import Pinner

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def drawn(workers, **arguments):
    seed_everything(0)
    loader = ds.DataLoader(Rows(40, lambda _: draws()), 2, num_workers=workers, collate_fn=list, **arguments)
    return [value for _ in range(2) for batch in loader for row in batch for value in row]


def test_draws_do_not_depend_on_the_workers_and_never_repeat():
    expected = drawn(0, shuffle=True)
    assert len(set(expected)) == len(expected)
    assert drawn(1, shuffle=True) == drawn(3, shuffle=True, worker_init_fn=seed_everything) == expected
    persistent = drawn(2, shuffle=True, persistent_workers=True)
    assert persistent[:120] == expected[:120] and len(set(persistent)) == len(persistent)


def test_ranks_that_share_a_seed_draw_alike_only_for_the_same_rows():
    first, same, other = (drawn(0, sampler=data.DistributedSampler(range(40), 2, rank)) for rank in (0, 0, 1))
    assert first == same and not set(first) & set(other)


def test_without_workers_the_trainers_generators_are_left_alone():
    def trainer(make):
        seed_everything(0)
        return [(draws(), np.random.randn(), random.gauss()) for _ in ds.DataLoader(Rows(5, make))]

    assert trainer(lambda _: (draws(), np.random.randn(), random.gauss())) == trainer(lambda index: index)


def test_a_killed_worker_is_replaced_with_the_same_batches_and_draws(tmp_path):
    def make(index):
        if index in (7, 500) and (mark := tmp_path / str(index)).exists():
            mark.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        info = data.get_worker_info()
        return index, draws(), info.id, info.dataset.prepared

    def epoch():
        seed_everything(0)
        prepare = lambda worker: setattr(data.get_worker_info().dataset, "prepared", worker)  # noqa: E731
        return plain(ds.DataLoader(Rows(600, make), 2, num_workers=2, worker_init_fn=prepare))

    expected = epoch()
    for index in (7, 500):
        (tmp_path / str(index)).touch()
    with pytest.warns(ds.PipelineWarning, match="killed by SIGKILL .* at batch (3|250). It was replaced") as caught:
        assert epoch() == expected
    assert sum(each.category is ds.PipelineWarning for each in caught) == 2


@pytest.mark.filterwarnings("ignore::streamlib.PipelineWarning")
@pytest.mark.parametrize(
    ("kind", "message"), [(Rows, "at batch 300. It was tried 3 times"), (Stream, "may have kept state")]
)
def test_a_death_that_cannot_be_mended_is_an_error_after_the_batches_before_it(kind, message):
    dataset = kind(400, lambda index: os._exit(0) if index == 300 else index)
    iterator, got = iter(ds.DataLoader(dataset, None, num_workers=1)), []
    for _ in range(2):
        with pytest.raises(ds.PipelineError, match=message):
            got.extend(iterator)
    assert got == list(range(300))


def test_workers_start_with_a_loop_and_end_with_it_or_when_it_is_dropped():
    before = held()
    loader = ds.DataLoader(Rows(50, lambda index: 1 / (index - 20)), num_workers=2)
    assert not children()
    for _ in loader:
        assert len(children()) == 2
        break
    try:
        list(loader)
    except ZeroDivisionError:
        pass
    list(kept := iter(ds.DataLoader(range(3), num_workers=2)))
    loader = ds.DataLoader(range(3), num_workers=2, persistent_workers=True)
    assert len(list(loader)) == 3 and len(children()) == 2 and not list(kept)
    del loader
    assert (children(), held() - before) == ([], set())


def test_a_broken_loop_runs_an_iterables_finally(tmp_path):
    class Closing(data.IterableDataset):
        def __iter__(self):
            try:
                yield from range(100)
            finally:
                (tmp_path / "closed").touch()

    next(iter(ds.DataLoader(Closing(), num_workers=1)))
    assert (tmp_path / "closed").exists()


def copied_collate(samples):
    """As many projects have it."""
    storage = samples[0]._typed_storage()._new_shared(sum(each.numel() for each in samples))
    return torch.stack(samples, out=samples[0].new(storage).view(len(samples), -1))


@pytest.mark.parametrize("collate", [None, lambda samples: data.default_collate(samples), copied_collate])
@pytest.mark.parametrize("size", [4, 100_000])
def test_nothing_touches_dev_shm_and_kept_batches_never_change(collate, size):
    def mapped():
        return {each.path for each in psutil.Process().memory_maps() if "/dev/shm" in each.path}

    def make(index, before=mapped()):  # noqa: B008
        assert index < 255 or mapped() == before
        return torch.full((size,), index, dtype=torch.bfloat16)

    kept = list(ds.DataLoader(Rows(256, make), 2, num_workers=1, collate_fn=collate))
    assert not any(batch.is_shared() for batch in kept)
    assert all(torch.equal(row, torch.full_like(row, index)) for index, row in enumerate(torch.cat(kept)))
    kept[0] += 1


@pytest.mark.parametrize("make", [torch.ones, np.ones])
def test_the_default_collate_stacks_straight_into_the_ring(make):
    def collate(samples):
        address = data.default_collate(samples).data_ptr()
        for each in psutil.Process().memory_maps(grouped=False):
            start, stop = (int(edge, 16) for edge in each.addr.split("-"))
            if start <= address < stop:
                return each.path

    (path,) = ds.DataLoader(Rows(2, lambda _: make(100_000)), 2, num_workers=1, collate_fn=collate)
    assert "memfd:streamlib" in path


def test_a_slow_trainer_stops_the_workers(tmp_path):
    def make(index):
        (tmp_path / str(index)).touch()
        return np.zeros(5 << 20, np.uint8)  # too large to travel in runs

    iterator = iter(ds.DataLoader(Rows(100, make), num_workers=2, prefetch_factor=3))
    list(islice(iterator, 5))
    time.sleep(0.3)
    assert len(os.listdir(tmp_path)) <= 5 + 2 * 3


@pytest.mark.parametrize("kind", [Rows, Stream])
def test_pinning_ahead_keeps_the_order_the_errors_and_the_state(monkeypatch, kind):
    """Only the copy to pinned memory is left out, as that needs a GPU."""
    monkeypatch.setattr(iterator_module, "_pins", lambda loader: loader.pin_memory)
    monkeypatch.setattr(iterator_module, "Pinner", lambda: Pinner(lambda batch: -batch))

    def make(pin):
        dataset = kind(40, lambda index: time.sleep(0.001) or index)
        return ds.DataLoader(dataset, None, num_workers=2, prefetch_factor=1 + (kind is Rows), pin_memory=pin)

    loader = make(True)
    first = [time.sleep(0.01) or batch for batch in islice(loader, 9)]
    (resumed := make(True)).load_state_dict(loader.state_dict())
    assert [-batch for batch in [*first, *resumed]] == list(make(False))


@pytest.mark.parametrize("count", [0, 2])
@pytest.mark.parametrize("kind", [Rows, Stream])
def test_profile_finds_the_slow_part_and_leaves_the_loader_alone(kind, count):
    loader = ds.DataLoader(kind(8, lambda index: time.sleep(0.05) or index), 2, num_workers=count)
    state, report = loader.state_dict(), ds.profile(loader, seconds=100)
    assert loader.state_dict() == state and loader.wait_seconds == 0
    batches = list(loader)
    assert report.rows == len(batches) and loader.wait_seconds > 0
    rows = sum(map(len, batches))
    assert [(step.name, step.rows) for step in report.steps] == [(kind.__name__, rows), ("default_collate", rows)]
    assert report.bottleneck == kind.__name__ and "num_workers" in str(report)


def test_import_streamlib_loads_no_torch_until_the_loader_is_named(tmp_path):
    program = """
        assert "DataLoader" in dir(ds) and "torch" not in sys.modules
        from streamlib import DataLoader
        print("torch" in sys.modules)
    """
    assert output_of(tmp_path, program) == "True"


def test_on_windows_it_is_torchs_own_loader_and_says_so_once(tmp_path):
    program = """
        import warnings, torch
        for name in [name for name in sys.modules if name.startswith("streamlib")]:
            del sys.modules[name]
        sys.platform, sys.modules["fcntl"] = "win32", None
        from streamlib import DataLoader
        import streamlib
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            print([list(DataLoader([1, 2], 2, snapshot_every_n_steps=3)) for _ in range(2)][1], len(caught))
        try:
            streamlib.CSVDataset
        except ImportError as error:
            print("WSL" in str(error))
    """
    assert output_of(tmp_path, program) == "[tensor([1, 2])] 1\nTrue"


def test_the_pages_code_runs(tmp_path):
    assert "bottleneck: " in run_page(ROOT / "docs/recipes/dataloader.md", tmp_path)
