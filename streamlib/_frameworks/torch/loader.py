"""What `dataset.to_torch()` returns. No other module imports torch."""

from __future__ import annotations

import warnings
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from streamlib._base import checks
from streamlib._base.errors import PipelineError, PipelineWarning
from streamlib._data.sparse import Ragged
from streamlib._graph.contract import Node
from streamlib._ops.iterated import Iterated
from streamlib._ops.take import Take
from streamlib._runtime import counting, state
from streamlib._runtime.length_hints import Unhinted
from streamlib._runtime.state import Progress

try:
    import torch
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f'to_torch needs PyTorch ({error}). Install it with `pip install ".[torch]"` in your clone of streamlib.',
        name=error.name,
    ) from error

if TYPE_CHECKING:
    from streamlib._api.readable import Readable

Batch = dict[str, Any]
Arrival = Callable[[], Batch]  # waits until a batch is on its device, and returns it


class TorchLoader(Unhinted):
    """Each loop is one epoch, from its start or from a loaded state. The workers stay from one to the next."""

    def __init__(self, dataset: Readable, device: Any) -> None:
        device = None if device is None else torch.device(device)
        if device is not None and device.type == "cuda" and not torch.cuda.is_available():
            raise ValueError(f"device is {str(device)!r}, but torch finds no CUDA device. Leave device out.")
        self._dataset = dataset
        self._rows = dataset.create_dict_iterator(output_numpy=True, epoch=dataset._loader_epoch)
        self._sharded = dataset._sharded()
        self._send = _sender(device)
        self._depth = 1 if device is None else 2
        # What has been read but not handed out, and the place after it: a batch, a fault, or None for the epoch's end.
        self._ahead: deque[tuple[Arrival | Exception | None, Progress]] = deque()
        self._place = self._rows._place.now()  # after the last batch that was handed out
        self._loops = 0
        self._asked = 0  # batches, by a loop that has not reached its end
        self._chosen = False  # whether the user has said where that loop starts
        self._loaded: Progress | None = None  # that place, if it is a saved one
        self._closed = False

    def __iter__(self) -> Iterator[Batch]:
        self._note_iter()
        self._check_open()
        if self._asked == 1 and (self._chosen or self._sharded):  # only a peek
            self._begin(self._place.epoch)
        elif self._asked:
            self._after_break()
        self._loops += 1
        return iter(partial(self._next, self._loops), None)

    def __len__(self) -> int:
        """The batches of a whole epoch."""
        self._refuse_hint()
        counting.check_even(self._dataset._node)
        if self._dataset._counted is None and _may_not_end(self._dataset._node):
            raise TypeError(
                "This loader has no length, as its source has none. If it ends, call dataset.get_dataset_size() first."
            )
        return self._dataset.get_dataset_size()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    @property
    def epoch(self) -> int:
        """The epoch that is being read or, after a whole loop, the next."""
        return self._place.epoch

    @property
    def wait_seconds(self) -> float:
        return self._rows.wait_seconds

    @property
    def bad_samples(self) -> int:
        return self._rows.bad_samples

    def set_epoch(self, epoch: int) -> None:
        """Have the next loop give this epoch: from its start, or from a state of it that has been loaded."""
        epoch = checks.integer("epoch", epoch, 0)
        self._check_open()
        if self._asked > 1:
            self._at_end()  # if so, code that keeps state goes on as after a whole loop
        if self._asked > 1 or epoch != self._place.epoch:
            self._loaded = None
        self._begin(epoch)
        self._chosen = True

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch received, as a small dict of numbers, text and lists."""
        return state.save(self._rows._pipeline, self._place)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Have the next loop give the rest of the saved epoch."""
        self._check_open()
        self._loaded = state.load(self._rows._pipeline, state_dict)
        self._resume(self._loaded)
        self._chosen = True

    def close(self) -> None:
        """End the workers now. Batches that were handed out stay valid, and `state_dict` still answers."""
        self._closed = True
        self._rows.close()
        self._drop_ahead()

    def _check_open(self) -> None:
        if self._closed:
            raise RuntimeError("This loader is closed. Call to_torch() for another.")

    def _next(self, loop: int) -> Batch | None:
        self._check_open()
        if loop != self._loops:
            raise RuntimeError(
                "A later loop over this loader has begun. Call to_torch() for each loop that runs at once."
            )
        self._asked += 1
        try:
            self._read(self._depth)
            outcome, place = self._ahead[0]
            if isinstance(outcome, Exception):
                raise outcome
            batch = outcome and outcome()
            self._ahead.popleft()
        except Exception:
            raise
        except BaseException:  # Ctrl-C, which may have struck between reading a batch and keeping it
            self._ahead.clear()
            self._rows._wind_back(self._place)
            raise
        if batch is None:
            self._asked, self._chosen, self._loaded = 0, False, None
            self._dataset._loader_epoch = place.epoch
        self._place = place
        return batch

    def _read(self, count: int) -> None:
        """Have that many outcomes ready, but none past a fault or the end of the epoch."""
        while not self._ahead or (len(self._ahead) < count and callable(self._ahead[-1][0])):
            outcome: Arrival | Exception | None
            try:
                row = next(self._rows, None)
                outcome = None if row is None else self._send({name: _converted(row[name], name) for name in row})
            except Exception as error:
                outcome = error
                self._rows._stop(error)
            self._ahead.append((outcome, self._rows._place.now()))

    def _at_end(self) -> bool:
        """Whether a loop that was left had received its last batch."""
        self._read(1)
        return self._ahead[0][0] is None

    def _after_break(self) -> None:
        """Over shards only whole epochs count, so that what one rank looks at cannot put it out of step."""
        epoch = self._place.epoch
        again = not (self._asked > 1 and self._at_end()) and self._sharded
        if again:
            warnings.warn(
                f"The last loop was left before its end, so this one gives epoch {epoch} of the shard again. "
                "To go on to another, call set_epoch() on every rank before each loop.",
                PipelineWarning,
                stacklevel=3,
            )
        self._chosen, self._loaded = False, None
        self._begin(epoch if again else epoch + 1)

    def _begin(self, epoch: int) -> None:
        if self._loaded is None:
            self._drop_ahead()
            self._rows._begin(epoch)
            self._place, self._asked = self._rows._place.now(), 0
        elif self._asked:
            self._resume(self._loaded)

    def _resume(self, place: Progress) -> None:
        self._drop_ahead()
        self._rows._go_to(place)
        self._place, self._asked = place, 0

    def _drop_ahead(self) -> None:
        while self._ahead:
            if callable(arrival := self._ahead.popleft()[0]):
                arrival()  # its copy must end before its memory is let go


def _may_not_end(node: Node) -> bool:
    """Whether counting would read a generator that nothing cuts short."""
    if isinstance(node.op, Iterated):
        return node.op.size(*[0] * len(node.inputs)) is None and bool(node.columns)
    return not isinstance(node.op, Take) and any(map(_may_not_end, node.inputs))


def _converted(value: Any, column: str) -> Any:
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "SUO":
            return _converted(value.tolist(), column) if value.dtype.kind == "O" else value.tolist()
        return _tensor(value, column) if value.dtype.kind in "biufc" and value.dtype.char not in "gG" else value
    if isinstance(value, Ragged):  # the arguments of an EmbeddingBag
        return {"input": _converted(value.values, column), "offsets": _tensor(value.offsets[:-1], column)}
    return _within(value, partial(_converted, column=column))


def _tensor(array: np.ndarray, column: str) -> torch.Tensor:
    if array.dtype.kind == "u" and array.itemsize > 1:  # torch can do little with these
        array = array.view(np.int64) if array.dtype == np.uint64 else array.astype(np.int64)
        if array.min(initial=0) < 0:
            raise PipelineError(
                f"to_torch failed at column {column!r}: the uint64 {int(array.min()) + 2**64} does not fit int64. "
                "In a map, reduce the values, as with `% buckets`, or keep their bits with `.view(np.int64)`."
            )
    elif array.dtype.kind == "i" and array.itemsize == 4 and array.ndim <= 2:  # labels and token ids, for a loss
        array = array.astype(np.int64)
    if not array.flags.writeable or not array.dtype.isnative or min(array.strides, default=0) < 0:
        array = array.astype(array.dtype.newbyteorder("="), "C")
    return torch.from_numpy(array)


def _within(value: Any, function: Callable[[Any], Any]) -> Any:
    """A dict, list or tuple with the function applied to its items. Anything else as it is."""
    if type(value) is dict:
        return {key: function(item) for key, item in value.items()}
    return type(value)(map(function, value)) if type(value) in (list, tuple) else value


def _each_tensor(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    return function(value) if isinstance(value, torch.Tensor) else _within(value, partial(_each_tensor, function))


def _sender(device: torch.device | None) -> Callable[[Batch], Arrival]:
    if device is not None and device.type == "cuda":
        return partial(_send_on, torch.cuda.Stream(device))

    def send(batch: Batch) -> Arrival:
        moved = batch if device is None else _each_tensor(lambda tensor: tensor.to(device), batch)
        return lambda: moved

    return send


def _send_on(stream: torch.cuda.Stream, batch: Batch) -> Arrival:
    """The ring's slot is done with once `pin_memory` returns. The pinned copy is kept until the event has passed."""
    with torch.cuda.stream(stream):
        pinned = [_each_tensor(torch.Tensor.pin_memory, batch)]
        moved = _each_tensor(lambda tensor: tensor.to(stream.device, non_blocking=True), pinned[0])
    copied = stream.record_event()

    def arrival() -> Batch:
        copied.synchronize()
        pinned.clear()
        # Their memory belongs to the side stream, whose next copy must not take it while the trainer's kernels read it.
        _each_tensor(lambda tensor: tensor.record_stream(torch.cuda.current_stream(stream.device)), moved)
        return moved

    return arrival
