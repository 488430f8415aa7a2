"""What `dataset.to_torch()` returns."""

from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from functools import cached_property
from itertools import repeat
from operator import itemgetter
from typing import Any

import torch

from streamlib._base import checks, ranks
from streamlib._base.randomness import Draw
from streamlib._data.block import Block
from streamlib._data.columns import lazy_cells
from streamlib._frameworks.loader import Loader
from streamlib._graph.node import Node
from streamlib._runtime.runner import Runner, by_block

from . import accelerating, lightning
from .devices import Parts, one_ahead, sender
from .epoch_sampler import EpochSampler, KeysAsBatches
from .real_rows import RealRows
from .tensors import tensors_of


class AsTensors:
    """The delivery of a `TorchLoader`."""

    def __init__(self, node: Node, device: Any, as_tuple: bool, keep_dtypes: bool) -> None:
        self._names, self._bare = node.columns, node.bare
        self._as_tuple, self._keep_dtypes = checks.flag("as_tuple", as_tuple), checks.flag("keep_dtypes", keep_dtypes)
        self._sender = sender(device)
        self._on_device = device is not None
        self.at_last = False  # whether the latest batch is its epoch's last. Only looking ahead can tell

    def __call__(self, blocks: Iterator[Block]) -> Parts:
        parts, self.at_last = by_block(self._batches)(blocks), False
        looks_ahead = self._on_device or accelerating.is_running()
        return one_ahead(self._sender, parts, lambda: setattr(self, "at_last", True)) if looks_ahead else parts

    def _batches(self, block: Block) -> Iterator[Any]:
        if self._bare:
            return iter(lazy_cells(block.columns[0]))
        rows = zip(*map(tensors_of, block.columns, self._names, repeat(self._keep_dtypes)), strict=True)
        return rows if self._as_tuple else map(dict, map(zip, repeat(self._names), rows))


class TorchLoader(Loader[Any]):
    """What `Dataset.to_torch` returns. Each loop over it is one epoch, and each batch a dict or tuple of tensors.

    Only one loop can run at a time. The workers stay from one epoch to the next. They end on `close()` or at the end of
    a `with` block, and when the loader is dropped.

    Example:
        >>> with ds.NumpySlicesDataset({"x": [1, 2, 3]}, shuffle=False).batch(2).to_torch() as loader:
        ...     list(loader)
        [{'x': tensor([1, 2])}, {'x': tensor([3])}]
    """

    _closed_message = "This loader is closed. Call to_torch() for another."

    # accelerate's `skip_first_batches` makes a DataLoader of these, of `batch_sampler` and of `generator`.
    dataset = KeysAsBatches()
    collate_fn = itemgetter(0)
    prefetch_factor = None

    def __init__(self, runner: Runner[Any], delivery: AsTensors) -> None:
        super().__init__(runner)
        self._delivery = delivery
        self._real_rows = RealRows(runner)
        self._read_ahead = lightning.ReadAhead()
        self._loaded = False  # whether a state waits for a loop
        self._epochs_behind: int | None = None  # Lightning's count, once that has set this loader up
        self._awaits_epoch = False  # whether Lightning has yet to name the epoch that it was set up for

    def __iter__(self) -> Iterator[Any]:
        self._note_iter()
        self._check_open()
        if setup := lightning.Setup.of(self):
            self._set_up_for(setup)
        return self._read_ahead.watched(self, self._loop(0))

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last batch that you, or Lightning's training step, received."""
        return deepcopy(self._read_ahead.state) or super().state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Have the next loop give the rest of the saved epoch, with the same rows and draws.

        Args:
            state_dict: What `state_dict` returned, in any process and with any number of workers.
        """
        super().load_state_dict(state_dict)
        self._loaded, self._read_ahead.state = True, None

    @property
    def sampler(self) -> EpochSampler:
        """Has `set_epoch`, by which Lightning and programs written for `DistributedSampler` name the epoch."""
        return EpochSampler(self._loop, self._follow_epoch, self.__len__)

    batch_sampler = sampler

    @cached_property
    def generator(self) -> torch.Generator:
        """Decides nothing. A DataLoader that is made of this loader would otherwise draw from torch's global one."""
        return torch.Generator()

    def _loop(self, skip: int) -> Iterator[Any]:
        self._check_open()
        batches, delivery, self._loaded = self._runner.loop(skip), self._delivery, False
        self._warn_if_unsharded()
        if accelerating.is_running():
            return accelerating.Loop(batches, lambda: delivery.at_last, self._real_rows)
        return batches

    def _follow_epoch(self, epoch: int) -> None:
        epoch = checks.integer("epoch", epoch, 0)
        self._check_open()
        awaited, self._awaits_epoch = self._awaits_epoch, False
        if self._epochs_behind is None or not lightning.is_calling():
            self._runner.follow_epoch(epoch)
        elif not awaited:
            self._runner.set_epoch(max(epoch - self._epochs_behind, 0))

    def _set_up_for(self, setup: lightning.Setup) -> None:
        """Go to Lightning's epoch now, as it may take a batch before it names that."""
        if state := setup.take_unloaded_state():
            with suppress(ValueError):  # between two epochs, the pipeline may have been changed
                self.load_state_dict(state)
        runner, resumed = self._runner, self._loaded and setup.resumes
        if resumed and not setup.mid_epoch and self.state_dict()["position"]:
            runner.set_epoch(runner.epoch + 1)
        # It counts an epoch twice if `max_steps` has stopped that, and counts none when it cycles a shorter loader.
        self._epochs_behind, self._awaits_epoch = max(setup.epoch - runner.epoch, 0) if resumed else 0, True
        if setup.mid_epoch and not resumed:
            runner.warn("no state", lightning.NO_STATE)
        if not (setup.mid_epoch and resumed):
            runner.follow_epoch(setup.epoch - self._epochs_behind)

    def _warn_if_unsharded(self) -> None:
        """A sampler of the user's, such as torch's `DistributedSampler`, is taken to know what it does."""
        group, ops = ranks.in_group(), self._runner.node.ops()
        if (
            group
            and group.size > 1
            and not any(op.shard or (op.user_code and op.draws is Draw.SOURCE_ORDER) for op in ops)
        ):
            self._runner.warn(
                "unsharded",
                f"This pipeline has no shard, so each of the {group.size} ranks gets all of its rows. Call shard() "
                "after the source. If this rank is meant to read them all, say so with shard(1, 0).",
            )
