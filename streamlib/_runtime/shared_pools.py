"""The pools that the branches of a mix or a concat share. Each stage keeps its own tasks, runs and order."""

from collections import defaultdict
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

from streamlib._plan.plan import ProducerPlan
from streamlib.workers import RING_BYTES

from .stage import Stage
from .streams import Runtime, Stream
from .work import Work


def start(root: Stream, runtime: Runtime) -> None:
    """Start the streams of this process, with one pool for all the sharing stages that need the same kind."""
    alike, options = defaultdict(list), runtime.options
    for stage in _sharing([root]):
        alike[stage.plan.pool].append(stage)
    for stages in alike.values():
        # Each stage bounds its own jobs, so the pool has the room that they would have had apart.
        roomy = options._replace(prefetch=options.prefetch * len(stages))
        works, ops = _Works([stage.work for stage in stages]), [op for stage in stages for op in stage.plan.ops]
        pool = stages[0].new_pool(works, stages[0].workers, roomy, ops, room=RING_BYTES * len(stages))
        for number, stage in enumerate(stages):
            stage.share(pool, number, len(stages), options)
    root.start(runtime)


def _sharing(streams: list[Stream]) -> Iterator[Stage]:
    for stream in streams:
        if not isinstance(stream.plan, ProducerPlan):
            yield from _sharing(stream.inputs)
        if isinstance(stream, Stage) and stream.plan.shared:
            yield stream


class _Works(NamedTuple):
    """A request ends with the number of its stage."""

    works: list[Work]

    def start(self) -> None:
        for work in self.works:
            work.start()

    def close(self) -> None:
        for work in self.works:
            work.close()

    def serve(self, request: Any, checkpoint: Any, tries: int) -> Generator[tuple[Any, Any], None, None]:
        return self.works[request[-1]].serve(request[:-1], checkpoint, tries)
