"""The class itself: torch's arguments and attributes, and the saved state."""

import warnings
from collections.abc import Callable, Iterable
from copy import deepcopy
from math import inf
from typing import Any, Self, TypeVar

import torch
from torch.utils import data

from streamlib._base import checks
from streamlib._base.errors import PipelineWarning
from streamlib._frameworks.torch import lightning
from streamlib._runtime.notices import Notices

from .iterator import DataLoaderIterator, source_of
from .progress import KIND, History, Progress, Setting, State, adopt_for_this_rank, checked, misfit, then_again
from .sampling import Sampling

Sample = TypeVar("Sample", covariant=True)


class DataLoader(data.DataLoader[Sample]):
    """`torch.utils.data.DataLoader` on streamlib's workers, with the same batches in the same order.

    It uses no `/dev/shm`, replaces a killed worker, and saves and restores its position. It needs the `torch` extra.

    Args:
        dataset: A map-style dataset, or an `IterableDataset`, of which each worker reads a replica.
        batch_size: The samples in a batch. With None, each sample is handed out by itself.
        shuffle: Read a map-style dataset in a new random order in each epoch.
        sampler: Any iterable of keys. It is read on the calling thread.
        batch_sampler: Any iterable of lists of keys, in place of `batch_size`, `shuffle`, `sampler` and `drop_last`.
        num_workers: The worker processes. With 0 the calling thread does the work.
        collate_fn: Makes a batch, which may be any object, of a list of samples.
        pin_memory: Copy each batch to pinned memory, on a thread of its own.
        drop_last: Leave out a last batch that is short.
        timeout: Raise if a batch takes this many seconds. With 0 there is no limit.
        worker_init_fn: Is called in each worker with its number. Each batch of a map-style dataset seeds `random`,
            NumPy and torch anew, so seeds that this sets for them do not last.
        multiprocessing_context: The start method, by its name or its context.
        generator: Draws the shuffle and the workers' seeds, in place of torch's global generator.
        prefetch_factor: The batches that each worker makes ahead: 2 by default, and at most 64. Quick batches from
            torch's own samplers travel in runs of up to 10 ms or 4 MiB, and then this counts runs, at least 4.
        persistent_workers: Keep the workers, and their copies of the dataset, from one epoch to the next.
        pin_memory_device: Has nothing left to do, as in torch: the current accelerator is used.
        in_order: With False, hand out whichever batch is ready first.
        snapshot_every_n_steps: How often the `state_dict` of a sampler or an iterable is called, if it has one. A
            resume makes the batches since then again. With None, no such `state_dict` is called, nor a dataset's.

    Example:
        >>> loader = ds.DataLoader(range(5), batch_size=2, num_workers=2)
        >>> list(loader)
        [tensor([0, 1]), tensor([2, 3]), tensor([4])]
    """

    def __init__(
        self,
        dataset: data.Dataset[Sample],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        snapshot_every_n_steps: int | None = 1,
    ) -> None:
        super().__init__(  # by name, as Lightning may note these arguments, and replace some to build another
            dataset, batch_size=batch_size, shuffle=shuffle, sampler=sampler, batch_sampler=batch_sampler,
            num_workers=num_workers, collate_fn=collate_fn, pin_memory=pin_memory, drop_last=drop_last, timeout=timeout,
            worker_init_fn=worker_init_fn, multiprocessing_context=multiprocessing_context, generator=generator,
            prefetch_factor=prefetch_factor, persistent_workers=persistent_workers, pin_memory_device=pin_memory_device,
        )  # fmt: skip
        self.in_order = in_order  # which torch takes only from 2.6 on
        every = snapshot_every_n_steps
        self.snapshot_every_n_steps = (
            None if every is None else checks.integer("snapshot_every_n_steps", every, 0) or None
        )
        self._history = History()

    @property
    def wait_seconds(self) -> float:
        """How long your loops have waited for batches, in all."""
        return self._history.wait_seconds

    def state_dict(self) -> State:
        """Return the position after the last batch that you received, as a dict that is cheap to take at every step.

        It holds no rows. JSON and `torch.load(weights_only=True)` take it, if they take what your own dataset's and
        sampler's `state_dict` methods return.
        """
        history = self._history
        if held := history.read_ahead.state:  # with workers, what was drawn since then is the trainer's
            drawn = self.num_workers and not held["finished"] and history.latest
            return deepcopy(held | {"generators": drawn.setting.generators.save()} if drawn else held)
        if state := history.loaded or history.before:
            return deepcopy(state)
        if history.latest and not history.latest.finished:
            return history.latest.state()
        setting = Setting(self)
        return (history.latest or Progress(setting)).state(setting)

    def load_state_dict(self, state_dict: State) -> None:
        """Have the next loop give the rest of the saved epoch or, if that loop had ended, the next epoch.

        It sets the sampler's and the dataset's epoch, and the generators that decide the order, back to what they were.
        One of those is torch's global CPU generator. A later `set_epoch` with another epoch starts that one instead.

        Args:
            state_dict: What `state_dict` returned, in any process. For a map-style dataset the number of workers may
                differ.

        Raises:
            ValueError: The state is from the middle of an epoch with other batches.
        """
        if state_dict == {}:
            return
        state, setting = checked(state_dict), Setting(self)
        if (reason := misfit(state, setting)) and not lightning.is_calling():
            raise ValueError(f"{reason} Build the loader as it was, or load a state from the end of an epoch.")
        samplers = setting.samplers
        samplers.restore_dataset_epoch(state["dataset_epoch"])
        samplers.restore_epochs(state["sampling"]["epochs"] if state["sampling"] else [])
        if lightning.is_calling():  # it never asks for the end of a loop, and loads states without being told to
            length = state["shape"].get("batches") or (not setting.iterable and samplers.length()) or inf
            setup = lightning.Setup.of(self)
            state["finished"] |= not setup.mid_epoch if setup else state["position"] >= length
            if reason and not state["finished"]:
                warnings.warn(f"{reason} So the epoch starts again.", PipelineWarning, stacklevel=2)
                state["finished"] = True
        seeded_alike = adopt_for_this_rank(state)
        if state["finished"]:
            self._finish_saved_loop(state, setting)
            samplers.restore_epochs(state["epochs"])
            samplers.restore_dataset_epoch(state["dataset_epoch"])
        setting.generators.load(state["generators"] if seeded_alike else {})
        self._history.loaded, self._history.latest, self._iterator = state, None, None
        self._history.read_ahead.state = None

    def __iter__(self) -> Any:
        history = self._history
        if setup := lightning.Setup.of(self):
            if (state := setup.take_unloaded_state()) and state.get("kind") == KIND:
                self.load_state_dict(state)
            if setup.mid_epoch and not history.loaded:
                warnings.warn(lightning.NO_STATE, PipelineWarning, stacklevel=2)
        elif history.resumed and (held := history.read_ahead.state) and held["finished"]:
            self.load_state_dict(held)  # Lightning drops the one batch that it has taken, and starts the loop again
        history.resumed = history.loaded is not None
        return history.read_ahead.watched(self, super().__iter__())

    def __copy__(self) -> Self:
        (twin := object.__new__(type(self))).__dict__.update(vars(self), _history=History(), _iterator=None)
        return twin

    def _finish_saved_loop(self, state: State, setting: Setting) -> None:
        """Leave a sampler or dataset with a state of its own as that loop left it."""
        if not setting.iterable and state["sampling"] and state["sampling"]["snapshot"]:
            Sampling(setting.samplers, setting.generators, None).replay(state["sampling"], state["sampling"]["read"])
        inline = not self.num_workers and len(state["places"]) == 1 and setting.iterable == state["shape"]["iterable"]
        if inline and (place := then_again(state["places"])[0]):
            with setting.generators.kept():
                source_of(self).replica(Notices(0), in_worker=False).restore(place)

    def _get_iterator(self) -> Any:
        return DataLoaderIterator(self, self._history, source_of(self))
