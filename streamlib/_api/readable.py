"""The half of a dataset's methods that read it: iterators and getters."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from streamlib._base import checks, settings
from streamlib._base.errors import PipelineError
from streamlib._data.sparse import Ragged
from streamlib._graph.contract import Node, Op
from streamlib._ops.concat import Repeat
from streamlib._ops.project import project
from streamlib._plan.explain import explain
from streamlib._plan.plan import plan
from streamlib._runtime import counting
from streamlib._runtime.length_hints import Unhinted

from .iterators import DictIterator, Place, RowIterator, TupleIterator

if TYPE_CHECKING:
    from streamlib._frameworks.torch.loader import TorchLoader

ESTIMATE_ROWS = 16

Columns = str | Sequence[str]
AnyIterator = TypeVar("AnyIterator", bound=RowIterator[Any])


class Readable(Unhinted):
    def __init__(self, node: Node) -> None:
        self._epoch = 0  # for the next `for` loop
        self._loader_epoch = 0  # for the next `to_torch`: the one after the last that a loader has finished
        self._place: Place | None = None  # of the last iterator whose epochs count
        self._told: int | None = None  # the last answer of `get_dataset_size`
        self._become(node)

    def _become(self, node: Node) -> None:
        self._node = node
        self._counted: int | None = None
        self._peeked: dict[int, Any] = {}

    def create_dict_iterator(
        self, num_epochs: int = -1, output_numpy: bool = False, do_copy: bool = False, *, epoch: int | None = None
    ) -> DictIterator:
        """Start the workers, and yield each row as a dict."""
        return self._iterator(DictIterator, self._node, num_epochs, output_numpy, epoch)

    def create_tuple_iterator(
        self,
        columns: Columns | None = None,
        num_epochs: int = -1,
        output_numpy: bool = False,
        do_copy: bool = False,
        *,
        epoch: int | None = None,
    ) -> TupleIterator:
        """Start the workers, and yield each row as a list."""
        node = self._node
        if columns is not None:
            node = Node(project(node.columns, checks.names("columns", columns)), (node,))
        return self._iterator(TupleIterator, node, num_epochs, output_numpy, epoch)

    def __iter__(self) -> TupleIterator:
        """This dataset object's next epoch, so that the usual loop reshuffles."""
        iterator = TupleIterator(self._node, 1, False, self._next_epoch(), self._finished)
        self._epoch += not self._sharded()
        self._place, iterator._counted = iterator._place, self._counted
        self._note_iter()
        return iterator

    def to_torch(self, device: Any = None) -> "TorchLoader":
        """Start the workers, and stand in for a DataLoader: each loop is an epoch, and each row a dict of tensors."""
        from streamlib._frameworks.torch.loader import TorchLoader

        return TorchLoader(self, device)

    def _iterator(
        self, kind: type[AnyIterator], node: Node, num_epochs: int, output_numpy: bool, epoch: int | None
    ) -> AnyIterator:
        if num_epochs == 0:
            raise RuntimeError("num_epochs must be at least 1, or -1 for any number, got 0.")
        epochs, plain = checks.count("num_epochs", num_epochs), checks.flag("output_numpy", output_numpy)
        first = None if epoch is None else checks.integer("epoch", epoch, 0)
        if self._sharded():
            iterator = kind(node, epochs, plain, self._next_epoch() if first is None else first, self._finished)
            self._place = iterator._place
        else:
            iterator = kind(node, epochs, plain, first or 0, None)
        iterator._counted = self._counted
        return iterator

    def _next_epoch(self) -> int:
        """A loop of `get_dataset_size()` steps has read its epoch to the end, though it never saw the end."""
        if self._place and self._told and self._place.position >= self._told:
            self._finished(self._place.progress.epoch)
        return self._epoch

    def _sharded(self) -> bool:
        """If so, only whole epochs count, so that one rank's peek cannot put it out of step with the others."""
        return any(op.sharded for op in self._node.ops())

    def _finished(self, epoch: int) -> None:
        self._epoch = max(self._epoch, epoch + 1)

    def explain(self) -> str:
        """The plan as text: which steps share a process, how many workers each pool has, and where the rings are."""
        return explain(plan(self._node, settings.current, 0))

    def get_dataset_size(self) -> int:
        """The rows (after `batch`, the batches) of one epoch. An endless `repeat` counts as one pass."""
        size = counting.known_size(self._node) if self._counted is None else self._counted
        if size is None:
            size = self._counted = counting.counted_size(self._node)
        self._told = size
        return size

    def __len__(self) -> int:
        self._refuse_hint()
        return self.get_dataset_size()

    def get_col_names(self) -> list[str]:
        return list(self._node.columns)

    def output_shapes(self, estimate: bool = False) -> list[list[int | None]]:
        """Of the first row. With `estimate`, a size that differs among the first rows is None."""
        rows = self._first_rows(ESTIMATE_ROWS if checks.flag("estimate", estimate) else 1)
        shapes = [[shape for shape, _ in column] for column in zip(*rows, strict=True)]
        return [[sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*each, strict=False)] for each in shapes]

    def output_types(self) -> list[np.dtype]:
        """Of the first row."""
        return [kind for _, kind in self._first_rows(1)[0]]

    def get_batch_size(self) -> int:
        """That of the last `batch`, -1 if it varies, or 1."""
        return next((op.batch_size for op in self._trunk() if op.batch_size), 1)

    def get_repeat_count(self) -> int:
        """That of the last `repeat`, -1 if it is endless, or 1."""
        return next((op.count for op in self._trunk() if isinstance(op, Repeat)), 1)

    def num_classes(self) -> int | None:
        """None for a source without classes."""
        return len(self.get_class_indexing()) or None

    def get_class_indexing(self) -> dict[str, int]:
        return dict(next((op.classes for op in self._trunk() if op.classes), {}))

    def _trunk(self) -> list[Op]:
        """The operators from the last to the first source."""
        nodes = [self._node]
        while nodes[-1].inputs:
            nodes.append(nodes[-1].inputs[0])
        return [node.op for node in nodes]

    def _first_rows(self, count: int) -> list[list[tuple[tuple[int, ...], np.dtype]]]:
        if count not in self._peeked:
            if not (rows := counting.rows(self._node, count)):
                raise PipelineError("The dataset has no rows, so it has no shapes or types.")
            self._peeked[count] = [list(map(_shape_and_type, row)) for row in rows]
        return self._peeked[count]


def _shape_and_type(cell: Any) -> tuple[tuple[int, ...], np.dtype]:
    array = cell.values if isinstance(cell, Ragged) else cell
    return (array.shape, array.dtype) if isinstance(array, np.ndarray) else ((), np.dtype(object))
