"""Paddle's slot datasets. Their rows are batches."""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from streamlib._api.sampling import sampled
from streamlib._base import checks, settings
from streamlib._base.randomness import key_for, permutation
from streamlib._graph.node import Node
from streamlib._graph.recipe import digest

from .base import NotReady, SlotDataset, batched, instances, lacking
from .batches import Unpack
from .loading import Fetch, Held, Load, Locate, Swap
from .merge import merged
from .options import SlotOptions
from .store import Store

__all__ = ["DatasetFactory", "InMemoryDataset", "QueueDataset"]

_SHUFFLES = ("local_shuffle", "global_shuffle", "slots_shuffle")
_NOT_LOADED = "This InMemoryDataset holds no data. Call load_into_memory() first, or wait_preload_done()."


class QueueDataset(SlotDataset):
    """Slot files, streamed in order and in bounded memory.

    Its rows are batches. Set it up with `init` and `set_filelist`. A setter does not reach the steps and iterators made
    before it. `len()` reads the files, or runs the command over them, once.
    """

    def _graph(self) -> Node:
        options = self._options
        if reason := lacking(options):
            return Node(NotReady(reason))
        return Node(Unpack(options.layout, options.thread_num), (batched(instances(options), options),))

    def _adopt(self, options: SlotOptions) -> None:
        if options.merge_size is not None or options.fea_eval:
            raise ValueError("merge_size and fea_eval need all instances at once. Use an InMemoryDataset.")
        super()._adopt(options)

    def local_shuffle(self, *_: Any, **__: Any) -> NoReturn:
        """Raise `NotImplementedError`, whatever the arguments. Only an `InMemoryDataset` can shuffle its instances."""
        raise NotImplementedError("A QueueDataset cannot shuffle its instances. Use an InMemoryDataset.")

    global_shuffle = slots_shuffle = local_shuffle


class InMemoryDataset(SlotDataset):
    r"""Slot files, parsed and held in memory once for all workers, so that their instances can be shuffled.

    Its rows are batches. Every epoch has the order in which the last shuffle has left the instances. A setter or a
    shuffle does not reach the steps and iterators made before it.

    Example:
        >>> from streamlib.slots import InMemoryDataset, Slot
        >>> with open("part-0", "w") as file:
        ...     print("2 40 41", "1 7", sep="\n", file=file)
        >>> dataset = InMemoryDataset()
        >>> dataset.init(batch_size=2, use_var=[Slot("ids", "int64", lod_level=1)])
        >>> dataset.set_filelist(["part-0"])
        >>> dataset.load_into_memory()
        >>> [ids.tolist() for (ids,) in dataset]
        [[[40, 41], [7]]]
    """

    def __init__(self) -> None:
        self._preload: Load | None = None
        self._loads = 0
        self._calls = dict.fromkeys(_SHUFFLES, 0)
        self._hold(None)
        super().__init__()

    def _hold(self, store: Store | None) -> None:
        self._store = store
        self._rows: np.ndarray | None = None  # this rank's instances in their order, once they have been shuffled
        self._history = "the order of the files"
        self._swap: Swap | None = None
        self._merged = self._dealt = False

    def _graph(self) -> Node:
        if self._store is None:
            return Node(NotReady(_NOT_LOADED))
        workers = self._options.thread_num
        read = Locate(self._store, workers)
        numbers = Node(read, (sampled(Held(self._rows, self._history), read),))
        return Node(Fetch(self._store, self._swap, workers), (batched(numbers, self._options),))

    def _adopt(self, options: SlotOptions) -> None:
        in_use = self._store is not None or self._preload
        if in_use and options.layout.settings() != self._options.layout.settings():
            raise RuntimeError(
                "use_var, drop_zeros, parse_ins_id, parse_content and merging decide how lines are read, so they "
                "cannot change while data is loaded. Set them first, or call release_memory()."
            )
        super()._adopt(options)

    def _init_distributed_settings(self, **settings: Any) -> None:
        self.update_settings(**settings)

    def set_merge_by_lineid(self, merge_size: int = 2) -> None:
        """Have lines begin with an id, and the first `global_shuffle` after a load make one instance of each id.

        Args:
            merge_size: The number of parts that an id must have, or it is dropped with a warning. 0 takes any number.
        """
        self._adopt(replace(self._options, merge_size=max(checks.integer("merge_size", merge_size, -1), 0)))

    def set_fea_eval(self, record_candidate_size: int, fea_eval: bool = True) -> None:
        """Allow `slots_shuffle`.

        Args:
            record_candidate_size: Has no effect, as slots are permuted among all instances.
            fea_eval: Whether to allow it.
        """
        self.update_settings(candidate_size=record_candidate_size, fea_eval=fea_eval)

    def set_feed_type(self, data_feed_type: str) -> None:
        """Refuse anything but Paddle's default.

        Args:
            data_feed_type: Must be Paddle's default.
        """
        self.update_settings(data_feed_type=data_feed_type)

    def set_queue_num(self, queue_num: int) -> None:
        """Has no effect, as no data passes between queues or ranks.

        Args:
            queue_num: Is accepted for Paddle's sake.
        """
        self.update_settings(queue_num=queue_num)

    def set_fleet_send_batch_size(self, fleet_send_batch_size: int = 1024) -> None:
        """Has no effect, as no data passes between ranks.

        Args:
            fleet_send_batch_size: Is accepted for Paddle's sake.
        """
        self.update_settings(fleet_send_batch_size=fleet_send_batch_size)

    def set_fleet_send_sleep_seconds(self, fleet_send_sleep_seconds: int = 0) -> None:
        """Has no effect, as no data passes between ranks.

        Args:
            fleet_send_sleep_seconds: Is accepted for Paddle's sake.
        """
        self.update_settings(fleet_send_sleep_seconds=fleet_send_sleep_seconds)

    def load_into_memory(self, is_shuffle: bool = False) -> None:
        """Read the files, in place of any data that is held. After a second, a terminal shows a bar.

        Args:
            is_shuffle: Call `local_shuffle` afterwards.
        """
        checks.flag("is_shuffle", is_shuffle)
        self._hold(self._load(self._options).run())
        self._refresh()
        if is_shuffle:
            self.local_shuffle()

    def preload_into_memory(self, thread_num: int | None = None) -> None:
        """Begin to read the files in the background. The old data can be read until `wait_preload_done`.

        Args:
            thread_num: The number of workers for this load. The default is the dataset's.
        """
        self._preload = self._load(self._options.updated({} if thread_num is None else {"thread_num": thread_num}))
        self._preload.start()

    def wait_preload_done(self) -> None:
        """Wait for `preload_into_memory`, and take its data or raise its error."""
        if self._preload is None:
            raise RuntimeError("There is nothing to wait for. Call preload_into_memory() first.")
        outcome, self._preload = self._preload.wait(), None
        if isinstance(outcome, BaseException):
            raise outcome
        self._hold(outcome)
        self._refresh()

    def _load(self, options: SlotOptions) -> Load:
        if self._preload:
            raise RuntimeError("A preload is under way. Call wait_preload_done() first.")
        if reason := lacking(options):
            raise RuntimeError(reason)
        self._loads += 1
        return Load(options, self._loads - 1)

    def release_memory(self) -> None:
        """Free the data, once the iterators and steps that were made from this dataset are gone too."""
        self._hold(None)
        self._refresh()

    def local_shuffle(self) -> None:
        """Put this rank's instances into a new order, which holds for every epoch until the next call."""
        rows = self._held()
        key, call = self._draw("local_shuffle", settings.current.seed)
        self._reorder(rows[permutation(key, len(rows))], call, digest([self._history, key]))

    def global_shuffle(
        self, fleet: Any = None, thread_num: int = 12, *, num_shards: int | None = None, shard_id: int | None = None
    ) -> None:
        """Merge by id if that is set, shuffle, and keep this rank's part.

        No data passes between ranks, so every rank must have loaded all the files, in one order, and have the same seed
        or none. Each call deals anew, and the parts differ in size by at most one instance.

        Args:
            fleet: A Paddle fleet, which says which rank this is. If its Gloo link is set up, the ranks also check that
                they hold the same data.
            thread_num: Has no effect.
            num_shards: The number of ranks, in place of `fleet`.
            shard_id: This rank, from 0.
        """
        store, shard = self._loaded(), checks.shard(num_shards, shard_id)
        checks.integer("thread_num", thread_num, 1)
        if fleet is not None and shard:
            raise ValueError("fleet and num_shards cannot both be given: each says which rank this is.")
        ranks, rank = shard or (1, 0) if fleet is None else (fleet.worker_num(), fleet.worker_index())
        seed = settings.current.seed
        key, call = self._draw("global_shuffle", (seed or 0) if ranks > 1 else seed)
        if ranks > 1 and hasattr(fleet, "util"):
            _check_agreement(fleet, [len(store), store.checksum, key])
        if self._options.merge_size is not None and not self._merged:
            self._hold(store := merged(store, self._options.merge_size))
            self._merged = True
        self._dealt = True
        self._reorder(
            permutation(key, len(store))[rank::ranks].copy(), f"part {rank} of {ranks} of {call}", digest(key)
        )

    def slots_shuffle(self, slots: Sequence[str]) -> None:
        """Permute some slots, together, among all instances, to measure their worth. It needs the setting `fea_eval`.

        Args:
            slots: The slots' names. Each call undoes the one before, and `[]` does only that.
        """
        store = self._loaded()
        if not self._options.fea_eval:
            raise RuntimeError("slots_shuffle needs fea_eval. Call update_settings(fea_eval=True) first.")
        if slots == []:
            self._swap = None
        else:
            names = checks.names("slots", slots)
            checks.column_indices("slots_shuffle", names, store.layout.names)
            key, call = self._draw("slots_shuffle", settings.current.seed)
            self._swap = Swap(names, permutation(key, len(store)), f"{call} ({digest([names, key])})")
        self._refresh()

    def get_memory_data_size(self, fleet: Any = None) -> int:
        """Return the number of this rank's instances.

        Args:
            fleet: A Paddle fleet, to count the instances of all ranks instead. Every rank must then make this call.
                Ranks that have loaded the same data count once. Without the Gloo link, only this rank's load counts.
        """
        loaded, checksum = (0, 0) if self._store is None else (len(self._store), self._store.checksum)
        if fleet is None:
            return loaded if self._rows is None else len(self._rows)
        if fleet.worker_num() == 1 or not hasattr(fleet, "util"):
            return loaded
        loads = set(zip(_gathered(fleet, loaded), _gathered(fleet, checksum), strict=True))
        return sum(size for size, _ in loads)  # ranks that have loaded the same data count once

    def get_shuffle_data_size(self, fleet: Any = None) -> int:
        """Return what `get_memory_data_size` does after `global_shuffle`, and 0 before.

        Args:
            fleet: As in `get_memory_data_size`.
        """
        return self.get_memory_data_size(fleet) if self._dealt else 0

    def _loaded(self) -> Store:
        if self._store is None:
            raise RuntimeError(_NOT_LOADED)
        return self._store

    def _held(self) -> np.ndarray:
        return np.arange(len(self._loaded())) if self._rows is None else self._rows

    def _draw(self, method: str, seed: int | None) -> tuple[int, str]:
        """The random key for this call of a shuffle, and the call in words for a saved state that is refused."""
        self._calls[method] += 1
        call = f"call {self._calls[method]} of {method}"
        if seed is None:
            return secrets.randbits(64), f"{call}, which only config.set_seed makes repeatable"
        return key_for((seed, _SHUFFLES.index(method)), (self._calls[method],)), f"{call} under seed {seed}"

    def _reorder(self, rows: np.ndarray, call: str, mark: str) -> None:
        self._rows, self._history = rows, f"the order from {call} ({mark})"
        self._refresh()


def _gathered(fleet: Any, own: int) -> list[int]:
    """Every rank's number. Without a Gloo link, Paddle hands back only this rank's."""
    return list(np.atleast_1d(fleet.util.all_gather(own, "worker")).tolist())


def _check_agreement(fleet: Any, facts: list[int]) -> None:
    """Ranks that have read different files would each drop most of theirs, in silence."""
    own = int(digest(facts), 16)
    if set(_gathered(fleet, own)) != {own}:
        raise RuntimeError(
            "global_shuffle sends no data between ranks, so each must load all the files, in one order and under one "
            "seed, but the ranks differ. If each has files of its own, call local_shuffle()."
        )


class DatasetFactory:
    """Paddle's older way to make a dataset."""

    def create_dataset(self, datafeed_class: str = "QueueDataset") -> Any:
        """Return a new slot dataset.

        Args:
            datafeed_class: `"QueueDataset"` or `"InMemoryDataset"`.
        """
        kinds = {"QueueDataset": QueueDataset, "InMemoryDataset": InMemoryDataset}
        return kinds[checks.choice("datafeed_class", datafeed_class, kinds)]()
