"""A producer: a whole part of a plan, in a process of its own."""

from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

from streamlib._data.block import Block, Cursor
from streamlib._graph.context import Pass
from streamlib._plan.plan import chain_label
from streamlib.workers import Job, Pending, note, report

from .pooled import Pooled
from .shared_pools import start
from .streams import Runtime, Stream

# A producer is always as far ahead as it may be, and each fresh page that this takes costs as much as ten copies.
PRODUCER_BYTES = 4 << 20
REFERENCE_BYTES = 1 << 20  # in its place, for references. That is over 30,000 rows


class Producer(Pooled):
    def start(self, runtime: Runtime) -> None:
        service = _Production(self.inputs[0], runtime._replace(options=runtime.options._replace(notify=report)))
        ops = self.plan.all_ops()
        refers = any(op.refers for op in ops) and not any(op.reads for op in ops)
        room = REFERENCE_BYTES if refers else PRODUCER_BYTES
        self._pool = self.new_pool(service, 1, runtime.options, ops, room=room)

    def close(self) -> None:
        if self._pool:
            self._pool.close(gently=True)

    def poll(self, turn: Pass, cursor: Cursor) -> Iterator[Block | Pending]:
        for item in self._results(turn, cursor):
            if isinstance(item, Pending):
                yield item
            else:
                yield Block.unpack(*item[1])
            del item

    def _jobs(self, turn: Pass, cursor: Cursor) -> Iterator[Job | Pending]:
        return iter([Job([list(turn.path), list(turn.ends), list(cursor)])])


class _Production(NamedTuple):
    """A producer's side. The checkpoint is the cursor after the last block that has been sent."""

    stream: Stream
    runtime: Runtime

    def start(self) -> None:
        start(self.stream, self.runtime)

    def close(self) -> None:
        self.stream.close()

    def serve(self, request: Any, checkpoint: Any, tries: int) -> Generator[tuple[Any, Any], None, None]:
        path, ends, first = request
        cursor = Cursor(*(checkpoint or first))
        name = chain_label(self.stream.plan.all_ops())[-800:]
        note(f"{name}, from row {cursor.position}")
        for block in self.stream.read(Pass(tuple(path), tuple(ends)), cursor):
            stop = block.stop
            yield [stop, block.seek], [block.pack(), block.seek]
            del block
            note(f"{name}, from row {stop}")
