"""The half of a dataset's methods that read it: iterators and getters."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from streamlib._base import checks, ranks, settings
from streamlib._base.errors import PipelineError
from streamlib._data.sparse import Ragged
from streamlib._graph.contract import Op
from streamlib._graph.node import Node
from streamlib._graph.recipe import Recipe
from streamlib._ops.project import project
from streamlib._ops.shard import regrouped
from streamlib._plan.explain import explain
from streamlib._plan.planner import plan
from streamlib._runtime import counting
from streamlib._runtime.epochs import Epochs
from streamlib._runtime.length_hints import Unhinted
from streamlib._runtime.runner import Delivery, Row, Runner
from streamlib.workers import needs_extra

from .iterators import DictIterator, TupleIterator, as_dicts, as_lists

if TYPE_CHECKING:
    from streamlib._frameworks.mindspore import MindSporeLoader
    from streamlib._frameworks.paddle import PaddleLoader
    from streamlib._frameworks.torch.loader import TorchLoader

ESTIMATE_ROWS = 16

Columns = str | Sequence[str]


class Readable(Unhinted):
    def __init__(self, node: Node | None = None) -> None:
        """A subclass of the user's has no graph, and is only a source for `GeneratorDataset`."""
        if node is not None:
            self._epochs = Epochs()
            self._become(node)

    def _become(self, node: Node) -> None:
        vars(self)["_node"], self._epochs.counted = node, None
        self._peeked: dict[int, Any] = {}

    @property
    def _node(self) -> Node:
        """Its graph, whose shards follow a process group that was made after them."""
        if "_node" not in vars(self):
            raise TypeError(f"{type(self).__name__} is not a pipeline. Pass it to GeneratorDataset as the source.")
        if (node := regrouped(vars(self)["_node"], ranks.in_group())) is not vars(self)["_node"]:
            self._become(node)
        return node

    def __repr__(self) -> str:
        if "_node" not in vars(self):
            return object.__repr__(self)
        try:
            columns = f", columns {self.get_col_names()}"
        except Exception:  # the files' heads cannot be read, as the first iterator will say
            columns = ""
        return f"<{type(self).__name__}: {self._node}{columns}>"

    def _recipe(self) -> Recipe:
        """For a cache downstream of user code that holds this dataset."""
        return Recipe("dataset", contents=self._node.ops())

    def create_dict_iterator(
        self, num_epochs: int = -1, output_numpy: bool = False, do_copy: bool = False, *, epoch: int | None = None
    ) -> DictIterator:
        """Start the workers, and return an iterator that gives each row as a dict by column name.

        Args:
            num_epochs: How many epochs the iterator gives, or -1 for any number.
            output_numpy: Give plain NumPy arrays in place of `Tensor`s.
            do_copy: Has no effect, as an array that you hold is always yours.
            epoch: The epoch to start at. The default is 0 or, over a sharded source, the first that this dataset object
                has not read to its end.

        Example:
            >>> with ds.NumpySlicesDataset({"x": [[1, 2]]}).create_dict_iterator(output_numpy=True) as iterator:
            ...     next(iterator)
            {'x': array([1, 2])}
        """
        deliver = as_dicts(self._node, checks.flag("output_numpy", output_numpy))
        return DictIterator(self._runner(self._node, deliver, num_epochs, epoch))

    def create_tuple_iterator(
        self,
        columns: Columns | None = None,
        num_epochs: int = -1,
        output_numpy: bool = False,
        do_copy: bool = False,
        *,
        epoch: int | None = None,
    ) -> TupleIterator:
        """Start the workers, and return an iterator that gives each row as a list.

        Args:
            columns: The columns to give, in order. The default is all.
            num_epochs: How many epochs the iterator gives, or -1 for any number.
            output_numpy: Give plain NumPy arrays in place of `Tensor`s.
            do_copy: Has no effect, as an array that you hold is always yours.
            epoch: The epoch to start at. The default is 0 or, over a sharded source, the first that this dataset object
                has not read to its end.
        """
        node = self._node
        if columns is not None:
            node = Node(project(node.columns, checks.names("columns", columns)), (node,))
        deliver = as_lists(node, checks.flag("output_numpy", output_numpy))
        return TupleIterator(self._runner(node, deliver, num_epochs, epoch))

    def __iter__(self) -> TupleIterator:
        """This dataset object's next epoch, so that the usual loop reshuffles."""
        runner = Runner(self._node, as_lists(self._node, False), self._epochs, self._epochs.next(), 1, bare=True)
        self._note_iter()
        return TupleIterator(runner)

    def to_torch(self, device: Any = None, *, as_tuple: bool = False, keep_dtypes: bool = False) -> "TorchLoader":
        """Start the workers, and return a `TorchLoader`, which stands in for a DataLoader. It needs the extra `torch`.

        Args:
            device: A torch device to move every tensor to, one batch ahead of you. None leaves them on the CPU.
            as_tuple: Give each batch as a tuple in the order of the columns, for `for x, y in loader`.
            keep_dtypes: Leave int32 and the unsigned types as they are, where they would become int64, and give
                bfloat16 and float8 back as those, where they would become float32.
        """
        with needs_extra("torch", "to_torch"):
            from streamlib._frameworks.torch.loader import AsTensors, TorchLoader

        node = self._node.listing_text()
        deliver = AsTensors(node, device, as_tuple, keep_dtypes)
        return TorchLoader(Runner(node, deliver, self._epochs, self._epochs.next_for_loader()), deliver)

    def to_mindspore(self) -> "MindSporeLoader":
        """Start the workers, and return a dataset of MindSpore's, which `Model.train`, `fit` and `eval` take.

        Its rows are MindSpore's tensors, and it has `state_dict`. It needs MindSpore 2.
        """
        from streamlib._frameworks.mindspore import MindSporeLoader, as_values

        return MindSporeLoader(Runner(self._node, as_values, self._epochs, self._epochs.next_for_loader()), self)

    def to_paddle(self, *, as_dict: bool = False) -> "PaddleLoader":
        """Start the workers, and return a `PaddleLoader`, which stands in for Paddle's DataLoader. It needs Paddle 3.

        Args:
            as_dict: Give each batch as a dict by column name, as `Executor.run` is fed, in place of a list.
        """
        from streamlib._frameworks.paddle import PaddleLoader, as_paddle_batches

        deliver = as_paddle_batches(self._node, checks.flag("as_dict", as_dict))
        return PaddleLoader(Runner(self._node, deliver, self._epochs, self._epochs.next_for_loader()))

    def _runner(self, node: Node, deliver: Delivery[Row], num_epochs: int, epoch: int | None) -> Runner[Row]:
        if num_epochs == 0:
            raise RuntimeError("num_epochs must be at least 1, or -1 for any number, got 0.")
        count = checks.count("num_epochs", num_epochs)
        if epoch is None:
            epoch = self._epochs.next() if node.sharded else 0
        return Runner(node, deliver, self._epochs, checks.integer("epoch", epoch, 0), count)

    def explain(self) -> str:
        """Return the plan as text: which steps share a process, each pool's workers, and where the rings are."""
        return explain(plan(self._node, settings.current, 0))

    def get_dataset_size(self) -> int:
        """Return the number of rows in an epoch or, after `batch`, of batches. `len(dataset)` does the same.

        An endless `repeat` counts as one pass. Files are counted without being parsed. Your code runs only up to the
        last filter, generator, bucket, token budget or varying batch, and only once. On a terminal, a count that takes
        over a second shows a bar.
        """
        node = self._node
        return self._epochs.size(node)

    def __len__(self) -> int:
        self._refuse_hint()
        return self.get_dataset_size()

    def get_col_names(self) -> list[str]:
        """Return the columns' names, in order."""
        return list(self._node.columns)

    def output_shapes(self, estimate: bool = False) -> list[list[int | None]]:
        """Return the shape of each column of the first row.

        Args:
            estimate: Look at the first 16 rows, and give None for a size that differs among them.
        """
        rows = self._first_rows(ESTIMATE_ROWS if checks.flag("estimate", estimate) else 1)
        shapes = [[shape for shape, _ in column] for column in zip(*rows, strict=True)]
        return [[sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*each, strict=False)] for each in shapes]

    def output_types(self) -> list[np.dtype]:
        """Return the NumPy dtype of each column of the first row."""
        return [kind for _, kind in self._first_rows(1)[0]]

    def get_batch_size(self) -> int:
        """Return the size of the last `batch`: -1 if it varies, and 1 if there is none or `unbatch` follows it."""
        last = next((op for op in self._trunk() if op.gives_groups or op.ungroups), None)
        return 1 if last is None or last.ungroups else last.batch_size or -1

    def get_repeat_count(self) -> int:
        """Return the count of the last `repeat`: -1 if it is endless, and 1 if there is none."""
        return next((op.repeats for op in self._trunk() if op.repeats), 1)

    def num_classes(self) -> int | None:
        """Return the number of an image folder's classes, or None for another source."""
        return len(self.get_class_indexing()) or None

    def get_class_indexing(self) -> dict[str, int]:
        """Return an image folder's labels by class name, or `{}` for another source."""
        return dict(next((op.classes for op in self._trunk() if op.classes), {}))

    def _trunk(self) -> list[Op]:
        """The operators from the last to the first source."""
        nodes = [self._node]
        while nodes[-1].inputs:
            nodes.append(nodes[-1].inputs[0])
        return [node.op for node in nodes]

    def _first_rows(self, count: int) -> list[list[tuple[tuple[int, ...], np.dtype]]]:
        if count not in self._peeked:
            if not (rows := counting.first_rows(self._node, count)):
                raise PipelineError("The dataset has no rows, so it has no shapes or types.")
            self._peeked[count] = [list(map(_shape_and_type, row)) for row in rows]
        return self._peeked[count]


def node_of(dataset: Readable) -> Node:
    return dataset._node  # noqa: SLF001


def _shape_and_type(cell: Any) -> tuple[tuple[int, ...], np.dtype]:
    array = cell.values if isinstance(cell, Ragged) else cell
    return (array.shape, array.dtype) if isinstance(array, np.ndarray) else ((), np.dtype(object))
