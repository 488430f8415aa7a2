"""What `dataset.to_mindspore()` returns: one of MindSpore's datasets, whose iterators read the runner directly.

MindSpore's own engine reads ahead, so a state taken behind it would be ahead of the trainer. It is left only what
nothing else can do: data sinking, and the steps that a program adds afterwards.
"""

import atexit
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NoReturn, Self

import mindspore
import numpy as np
from mindspore.dataset import GeneratorDataset
from mindspore.dataset.engine.iterators import _cleanup as stop_engine

from streamlib._base import checks
from streamlib._data.columns import cells
from streamlib._data.sparse import Ragged
from streamlib._data.trees import map_leaves
from streamlib._runtime.runner import Delivery, Runner, by_block

from .arrays import is_numeric, shareable
from .loader import Loader

Values = tuple[Any, ...]  # of a row, in NumPy's form

as_values: Delivery[Values] = by_block(lambda block: zip(*map(cells, block.columns), strict=True))


class MindSporeLoader(Loader[Any], GeneratorDataset):
    """What `Dataset.to_mindspore` returns: a `mindspore.dataset.GeneratorDataset` that can save its position.

    It counts the epochs, whichever iterator or `Model` reads them, and only one loop can run at a time. Its getters are
    those of the dataset, and use up no epoch. The workers end on `close()` or at the end of a `with` block, and when
    the loader is dropped.
    """

    _closed_message = "This loader is closed. Call to_mindspore() for another."
    _start = 0, 0  # an epoch, and the row at which the next loop starts if it is of that epoch

    def __init__(self, runner: Runner[Values], dataset: Any) -> None:
        Loader.__init__(self, runner)
        self._dataset = dataset
        GeneratorDataset.__init__(self, _EngineSource(runner), list(runner.node.columns), shuffle=False)

    def __iter__(self) -> Iterator[Any]:
        self._note_iter()
        return self.create_tuple_iterator(num_epochs=1)

    def __len__(self) -> int:
        """Return what `get_dataset_size` does."""
        self._refuse_hint()
        return self.get_dataset_size()

    def create_tuple_iterator(
        self,
        columns: str | Sequence[str] | None = None,
        num_epochs: int = -1,
        output_numpy: bool = False,
        do_copy: bool = False,
    ) -> "EpochIterator":
        """Return an iterator over the loader's next epochs, which gives each row as a list of MindSpore's tensors.

        Args:
            columns: The columns to give, in order. The default is all.
            num_epochs: How many epochs the iterator gives, or -1 for any number.
            output_numpy: Give NumPy arrays in place of tensors.
            do_copy: Has no effect, as a tensor that you hold is always yours.
        """
        node, convert = self._runner.node, _converter(output_numpy)
        names = node.columns if columns is None else checks.names("columns", columns)
        indices = checks.column_indices("create_tuple_iterator", names, node.columns)
        if node.bare:
            return self._iterator(lambda values: convert(values[0]), names, num_epochs)
        return self._iterator(lambda values: [convert(values[index]) for index in indices], names, num_epochs)

    def create_dict_iterator(
        self, num_epochs: int = -1, output_numpy: bool = False, do_copy: bool = False
    ) -> "EpochIterator":
        """Return an iterator over the loader's next epochs, which gives each row as a dict of MindSpore's tensors.

        Args:
            num_epochs: How many epochs the iterator gives, or -1 for any number.
            output_numpy: Give NumPy arrays in place of tensors.
            do_copy: Has no effect, as a tensor that you hold is always yours.
        """
        names, convert = self._runner.node.columns, _converter(output_numpy)
        return self._iterator(lambda values: dict(zip(names, map(convert, values), strict=True)), names, num_epochs)

    def set_init_step(self, init_step: int) -> None:
        """Have the next iterator start at a step. It seeks where the pipeline can, and else reads the earlier rows.

        Args:
            init_step: The number of rows in all that have been trained on.
        """
        super().set_init_step(checks.integer("init_step", init_step, 0))
        epoch, row = divmod(init_step, self.get_dataset_size() or 1)
        self.set_epoch(epoch)
        self._start = epoch, row

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Have the next loop give the rest of the saved epoch, whatever `set_init_step` has said.

        Args:
            state_dict: What `state_dict` returned. A state of another pipeline, or of other data, is refused with the
                reason.
        """
        super().load_state_dict(state_dict)
        super().set_init_step(0)
        self._start = 0, 0

    def split(self, *_: Any, **__: Any) -> NoReturn:
        """Refuse, as each part would read another epoch, and so the parts would overlap."""
        raise _too_late("split")

    def use_sampler(self, *_: Any, **__: Any) -> NoReturn:
        """Refuse, as the loader's rows cannot be indexed."""
        raise _too_late("use_sampler")

    def add_sampler(self, *_: Any, **__: Any) -> NoReturn:
        """Refuse, as the loader's rows cannot be indexed."""
        raise _too_late("add_sampler")

    def get_dataset_size(self) -> int:
        """Return what `Dataset.get_dataset_size` does."""
        size = self._runner.epoch_size()
        return self._dataset.get_dataset_size() if size is None else size

    def get_col_names(self) -> list[str]:
        """Return the columns' names, in order."""
        return list(self._runner.node.columns)

    def output_shapes(self, estimate: bool = False) -> list[list[int | None]]:
        """Return what `Dataset.output_shapes` does.

        Args:
            estimate: As there.
        """
        return self._dataset.output_shapes(estimate)

    def output_types(self) -> list[np.dtype]:
        """Return what `Dataset.output_types` does."""
        return self._dataset.output_types()

    def get_batch_size(self) -> int:
        """Return what `Dataset.get_batch_size` does."""
        return self._dataset.get_batch_size()

    def get_repeat_count(self) -> int:
        """Return what `Dataset.get_repeat_count` does."""
        return self._dataset.get_repeat_count()

    def num_classes(self) -> int | None:
        """Return what `Dataset.num_classes` does."""
        return self._dataset.num_classes()

    def get_class_indexing(self) -> dict[str, int]:
        """Return what `Dataset.get_class_indexing` does."""
        return self._dataset.get_class_indexing()

    def close(self) -> None:
        """End the workers now. Rows that were handed out stay valid, and `state_dict` still answers."""
        self.source.refusal = self._closed_message
        super().close()

    def parse(self, children: Any = None) -> Any:
        """MindSpore calls this to build its own pipeline. Told the size, it does not read an epoch to count it."""
        self._check_open()
        size = None if self._runner.node.endless else self._runner.epoch_size()
        self.source_len = -1 if size is None else size
        self.num_samples = 0  # which means all. Otherwise it would not read to the end, where an epoch is counted
        atexit.unregister(stop_engine)
        atexit.register(stop_engine)  # so it runs before the workers end, for which the engine's thread may be waiting
        return super().parse(children)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """MindSpore copies a pipeline before it runs it. The copies share the workers."""
        memo.update({id(self._runner): self._runner, id(self._dataset): self._dataset})
        return super().__deepcopy__(memo)

    def _iterator(self, make_row: Callable[[Values], Any], names: tuple[str, ...], num_epochs: int) -> "EpochIterator":
        def loop() -> Iterator[Any]:
            self._check_open()
            (epoch, row), self._start = self._start, (0, 0)
            return map(make_row, self._runner.loop(row if epoch == self.epoch else 0))

        return EpochIterator(loop, names, checks.count("num_epochs", num_epochs))


class EpochIterator:
    """As MindSpore's iterators do, it stops once at the end of each epoch, and then goes on with the next."""

    def __init__(self, loop: Callable[[], Iterator[Any]], names: tuple[str, ...], num_epochs: int) -> None:
        self._loop, self._names, self._epochs_left = loop, names, num_epochs
        self._rows: Iterator[Any] | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._rows is None:
            if not self._epochs_left:
                raise RuntimeError(
                    "EOF buffer encountered: this iterator has given its epochs. "
                    "Pass a larger num_epochs, or -1 for any number."
                )
            self._rows, self._epochs_left = self._loop(), self._epochs_left - 1
        try:
            return next(self._rows)
        except StopIteration:
            self._rows = None
            raise

    def get_col_names(self) -> list[str]:
        return list(self._names)

    def stop(self) -> None:
        """Give no more rows. The workers are the loader's, and stay."""
        self._rows, self._epochs_left = None, 0

    release = stop


class _EngineSource:
    """What MindSpore's engine calls, on a thread of its own, for each epoch."""

    def __init__(self, runner: Runner[Values]) -> None:
        self._runner = runner
        self.refusal = ""  # once the loader is closed

    def __call__(self) -> Iterator[Values]:
        """An epoch that was not read to its end is given again, since MindSpore's getters read a first row."""
        if self.refusal:
            raise RuntimeError(self.refusal)
        self._runner.set_epoch(self._runner.epoch)
        return map(partial(map_leaves, _for_engine), self._runner.loop())


def _too_late(method: str) -> RuntimeError:
    return RuntimeError(f"A loader does not take {method}(). Call it on the dataset, before to_mindspore().")


def _for_engine(value: Any) -> Any:
    """It takes no array of objects, which is how a batch of very uneven text comes."""
    if isinstance(value, np.ndarray) and value.dtype.hasobject and all(isinstance(each, str) for each in value.flat):
        return value.astype(str)
    return _leaf(shareable, value)


def _converter(output_numpy: bool) -> Callable[[Any], Any]:
    if checks.flag("output_numpy", output_numpy):
        return lambda value: value
    return partial(map_leaves, partial(_leaf, lambda array: mindspore.Tensor.from_numpy(shareable(array))))


def _leaf(convert: Callable[[np.ndarray], Any], value: Any) -> Any:
    if isinstance(value, Ragged):
        return {"values": convert(value.values), "offsets": convert(value.offsets)}
    return convert(value) if isinstance(value, np.ndarray) and is_numeric(value) else value
