"""The clocks around a DataLoader's dataset and collate function."""

from collections.abc import Callable, Generator
from time import monotonic
from typing import Any

from torch.utils.data import get_worker_info

from streamlib._base.settings import cpu_count
from streamlib._base.stateful import forget_loaded_state
from streamlib._frameworks.torch.data_loader.iterator import DataLoaderIterator, source_of
from streamlib._frameworks.torch.data_loader.progress import History, Setting
from streamlib._frameworks.torch.data_loader.replica import Source, load_state, states_of
from streamlib._plan.explain import CALLER
from streamlib.workers import report

from .meter import TimedPart, meter

_DATASET, _COLLATE = range(2)


def parts_of(loader: Any) -> list[TimedPart]:
    workers, cpus = loader.num_workers, cpu_count()
    advice = ": make it faster; if it waits for I/O, raise num_workers."
    if workers < cpus:
        advice = f", on {workers or 1} of {cpus} CPUs: raise num_workers."
    names = type(loader.dataset).__name__, getattr(loader.collate_fn, "__name__", type(loader.collate_fn).__name__)
    return [TimedPart(name, "workers" if workers else CALLER, workers or 1, advice) for name in names]


def timed_batches(loader: Any, notify: Callable[[Any], None]) -> Generator[list[Any], None, None]:
    """Each batch in a list of its own. The generators, and whatever tells its state or epoch, end as they began."""
    setting, source = Setting(loader), _TimedSource(*source_of(loader))
    samplers, owners = setting.samplers, (loader.dataset, loader.sampler, loader.batch_sampler)
    epochs, epoch, states = samplers.epochs(), samplers.dataset_epoch(), states_of(*owners)
    with setting.generators.kept():
        iterator = DataLoaderIterator(loader, History(), source, notify)
        try:
            for batch in iterator:
                meter().flush(notify)
                yield [batch]
        finally:
            iterator._shutdown_workers()  # noqa: SLF001
            for owner, state in zip(owners, states, strict=True):
                load_state(owner, state)
            forget_loaded_state(loader.dataset)
            samplers.restore_epochs(epochs)
            samplers.restore_dataset_epoch(epoch)


class _TimedSource(Source):
    def fetcher(self) -> Any:
        fetcher = super().fetcher()
        fetch, collate = fetcher.fetch, fetcher.collate_fn
        marks: list[float] = []  # when the fetch began

        def timed_collate(samples: Any) -> Any:
            began, rows = monotonic(), len(samples) if self.batched and hasattr(samples, "__len__") else 1
            meter().spans.append([_DATASET, marks[0], began - marks[0], began - marks[0], rows])
            batch = collate(samples)
            meter().spans.append([_COLLATE, began, (seconds := monotonic() - began), seconds, rows])
            if get_worker_info():
                meter().flush(report)
            return batch

        def timed_fetch(keys: Any) -> Any:
            marks[:] = [monotonic()]
            return fetch(keys)

        fetcher.fetch, fetcher.collate_fn = timed_fetch, timed_collate
        return fetcher
