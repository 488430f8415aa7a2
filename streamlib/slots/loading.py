"""Reading files into a `Store`, and the operators that read batches out of one."""

import threading
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from streamlib._base import settings
from streamlib._base.bars import bar
from streamlib._data.block import Block, Cursor
from streamlib._data.columns import Column
from streamlib._graph.context import StepContext
from streamlib._graph.contract import Code, Op, Where
from streamlib._graph.node import Node
from streamlib._graph.recipe import Recipe
from streamlib._graph.sampler import BuiltinSampler, Order, Population
from streamlib._ops.read import Read
from streamlib._plan import rewrite
from streamlib._runtime.execution import Execution
from streamlib._runtime.notices import Notices
from streamlib._runtime.state import Progress

from .base import instances
from .batches import Unpack, to_columns
from .layout import KERNELS
from .options import SlotOptions
from .ranges import Unusual, in_ranges
from .store import Store
from .text_format import SlotFormat


class Load:
    """One reading of the files. Its workers start at once, from this thread."""

    def __init__(self, options: SlotOptions, number: int) -> None:
        self._options, self._number, self._settings = options, number, replace(settings.current)
        self._thread: threading.Thread | None = None
        self._outcome: Store | BaseException
        files = list(options.files or ())
        if options.pipe_command == "cat" and options.encoding == "utf-8":
            self._begin(in_ranges(files, SlotFormat(files, options.layout), options.thread_num))
        else:
            self._begin(instances(options))

    def _begin(self, node: Node) -> None:
        progress = Progress.start(self._settings.seed, self._number)
        self._execution = Execution(
            rewrite.prepared(node), self._settings, progress, Notices(self._number), peeking=False
        )

    def _read(self) -> Store:
        try:
            with closing(self._records()) as records:
                return Store.of(self._options.layout, records)
        finally:
            self._execution.close()

    def _records(self) -> Generator[Column, None, None]:
        with bar("Loading slots", None, " instances") as shown:
            for block in self._execution.read(self._number, Cursor(), self._number):
                if not self._thread:  # a preload does not write into the trainer's output
                    shown.update(len(block))
                yield block.columns[0]

    def run(self) -> Store:
        with suppress(Unusual):
            return self._read()
        self._begin(instances(self._options))
        return self._read()

    def start(self) -> None:
        """Run in the background."""

        def run() -> None:
            try:
                self._outcome = self.run()
            except BaseException as error:
                self._outcome = error

        self._thread = threading.Thread(target=run, name="streamlib preload", daemon=True)
        self._thread.start()

    def wait(self) -> Store | BaseException:
        assert self._thread is not None
        self._thread.join()
        return self._outcome


class Held(BuiltinSampler):
    """The instances that a dataset holds, in the order in which its shuffles have left them."""

    def __init__(self, rows: np.ndarray | None, history: str) -> None:
        super().__init__(None)
        self._rows = rows
        self._history = history

    def __repr__(self) -> str:
        return self._history

    def _recipe(self) -> Recipe:
        return Recipe("held_instances", {"order": self._history})

    def _available(self, rows: Population) -> int:
        return rows.size if self._rows is None else len(self._rows)

    def _order(self, rows: Population, key: int) -> Order:
        return np.asarray if self._rows is None else self._rows.__getitem__


class Locate(Read):
    """Gives only the instances' numbers. `Fetch` then copies each value once, straight to its place in a batch."""

    label = "InMemoryDataset"
    names = ("instance",)
    where, code = Where.THIS_MACHINE, Code.BUILT_IN

    def __init__(self, store: Store, workers: int | None) -> None:
        self._rows, self._checksum = len(store), store.checksum
        self.workers = workers

    def __len__(self) -> int:
        return self._rows

    def recipe(self) -> Recipe:
        return Recipe("instances", data=f"{self._rows} instances with the checksum {self._checksum:08x}")

    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        yield block.holding([block.origin])


class Swap(NamedTuple):
    """What `slots_shuffle` has done: instance i takes these slots from instance `donors[i]`."""

    slots: tuple[str, ...]
    donors: np.ndarray
    history: str


class Fetch(Unpack):
    """Follows a `Batch` of instances' numbers."""

    where = Where.THIS_MACHINE

    def __init__(self, store: Store, swap: Swap | None, workers: int | None) -> None:
        super().__init__(store.layout, workers)
        self._store = store
        self._swap = swap

    def recipe(self) -> Recipe:
        return Recipe("unpack_slots", {"layout": self._layout.settings(), "after": self._swap and self._swap.history})

    def prepared(self, paired: bool) -> Op:
        KERNELS.for_size(self._store.words.nbytes)
        return self

    def _bytes(self, batch: Any) -> int:
        return self._store.words.nbytes * len(batch) // len(self._store)

    def _columns(self, batches: list[Any]) -> list[Column]:
        store, rows = self._store, np.stack(batches)
        size = self._bytes(rows[0]) * len(rows)
        own = to_columns(self._layout, store.words, store.edges[rows], size)
        if not self._swap:
            return own
        given = to_columns(self._layout, store.words, store.edges[self._swap.donors[rows]], size)
        return [(given if name in self._swap.slots else own)[at] for at, name in enumerate(self._layout.names)]
