"""Hugging Face's accelerate, and so its Trainer."""

import sys
import weakref
from collections.abc import Callable, Iterator
from functools import wraps
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self

import torch

if TYPE_CHECKING:  # the engine, which Windows cannot load
    from .real_rows import RealRows, StepRows

_patched = False


def patch_accelerate() -> None:
    """Have accelerate, and so Hugging Face's Trainer, read with `streamlib.DataLoader`. Call it before you make either.

    `Accelerator.prepare` rebuilds every DataLoader as torch's own class, whatever class it is given. After this call it
    builds streamlib's, throughout the process, unless `use_stateful_dataloader` asks for torchdata's. The call also
    lets `gather_for_metrics` drop the padding of a pipeline's `shard()` for any number of ranks, and makes the
    `state_dict` of a prepared loader exact. A second call does nothing.
    """
    global _patched
    import accelerate.data_loader

    accelerate.data_loader.DataLoader = import_module("streamlib").DataLoader
    if not _patched:
        accelerate.Accelerator.gather_for_metrics = _without_padding(accelerate.Accelerator.gather_for_metrics)
        _complete_states(accelerate.data_loader.DataLoaderAdapter, accelerate.data_loader.DataLoaderDispatcher)
    _patched = True


def _complete_states(adapter: Any, dispatcher: Any) -> None:
    """A prepared loader passes on the state of streamlib's, but has its own epoch, and may read ahead for all ranks."""
    update, load, fetch = adapter._update_state_dict, adapter.load_state_dict, dispatcher._fetch_batches  # noqa: SLF001

    def is_ours(prepared: Any) -> bool:
        return isinstance(prepared.base_dataloader, import_module("streamlib").DataLoader)

    def update_state(self: Any) -> None:
        update(self)
        if is_ours(self):
            self.dl_state_dict["iteration"] = self.iteration + self.end_of_dataloader

    def load_state_dict(self: Any, state_dict: dict[str, Any]) -> None:
        load(self, state_dict)
        if is_ours(self) and state_dict:
            self.dl_state_dict, self.iteration = state_dict, state_dict.get("iteration", self.iteration)

    def fetch_batches(self: Any, iterator: Iterator[Any]) -> Any:
        if not is_ours(self):
            return fetch(self, iterator)
        update_state(self)
        before, fetched = self.dl_state_dict, fetch(self, iterator)
        self.dl_state_dict = before
        return fetched

    adapter._update_state_dict, adapter.load_state_dict = update_state, load_state_dict  # noqa: SLF001
    dispatcher._fetch_batches = fetch_batches  # noqa: SLF001


def is_running() -> bool:
    """Whether this process has made an `Accelerator`."""
    return "accelerate" in sys.modules and bool(import_module("accelerate.state").is_initialized())


class Loop:
    """A loop over a pipeline's loader, which accelerate knows of until it ends or is dropped."""

    def __init__(self, batches: Iterator[Any], at_last: Callable[[], bool], real_rows: "RealRows") -> None:
        self._batches, self._at_last, self._entry = batches, at_last, _Entry(real_rows)
        state = import_module("accelerate.state").GradientState()
        state._add_dataloader(self._entry)  # noqa: SLF001
        self._leave = weakref.finalize(self, _remove, state, self._entry)
        self._leave.atexit = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        try:
            batch = next(self._batches)
        except Exception:
            self._leave()
            raise
        self._entry.end_of_dataloader = self._at_last()
        return batch


def _remove(state: Any, entry: "_Entry") -> None:
    if state.initialized:  # Trainer may have reset it
        state._remove_dataloader(entry)  # noqa: SLF001


class _Entry:
    """What accelerate asks of the loader that is being read."""

    end_of_dataloader = False  # makes it step the optimizer, however many batches it has accumulated

    def __init__(self, real_rows: "RealRows") -> None:
        self._real_rows = real_rows

    def step_rows(self) -> "StepRows | None":
        return self._real_rows.of_latest(import_module("accelerate").PartialState().num_processes)

    @property
    def remainder(self) -> int:
        """How many of the last gathered rows accelerate keeps, or 0 for all. It can only cut off their end."""
        if _patched or not (step := self.step_rows()):
            return 0
        padded = [rank for rank, rows in enumerate(step.real) if rows < step.size]
        if step.padded_before or (padded and any(step.real[padded[0] + 1 :])):
            advice = "Call streamlib.patch_accelerate() at the start of the program."
            self._real_rows.warn("padding", f"gather_for_metrics keeps rows that shard() has padded with. {advice}")
            return 0
        return sum(step.real) if padded else 0


def _without_padding(gather: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(gather)
    def gather_for_metrics(self: Any, input_data: Any, use_gather_object: bool = False) -> Any:
        gathered, entry = gather(self, input_data, use_gather_object), self.gradient_state.active_dataloader
        if not (isinstance(entry, _Entry) and (step := entry.step_rows())):
            return gathered

        def real(values: Any) -> Any:
            return _only_real(step, values)

        each_tensor = import_module("accelerate.utils").recursively_apply
        try:
            return real(gathered) if use_gather_object else each_tensor(real, gathered, error_on_other_type=True)
        except TypeError:  # accelerate then gathers objects too
            return real(gathered)

    return gather_for_metrics


def _only_real(step: "StepRows", gathered: Any) -> Any:
    """Trainer repeats a loss `batch_size` times, even for a short batch. What has another length is not by row."""
    if min(step.real) == step.batch_size:
        return gathered
    if not (isinstance(gathered, list) or (isinstance(gathered, torch.Tensor) and gathered.ndim)):
        return gathered
    each, rest = divmod(len(gathered), len(step.real))
    if rest or each not in (step.size, step.batch_size):
        return gathered
    kept = [rank * each + row for rank, rows in enumerate(step.real) for row in range(rows)]
    return [gathered[row] for row in kept] if isinstance(gathered, list) else gathered[kept]
