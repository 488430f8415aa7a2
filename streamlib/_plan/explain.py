"""A plan as text: one line for each process or pool, with the rings between them."""

from collections.abc import Iterator
from itertools import count

from streamlib._runtime.ray_stage import RayStage
from streamlib._runtime.stage import ChainEnd, Stage
from streamlib._runtime.streams import Producer, Stream, chain_label

CALLER = "calling thread"


def explain(root: Stream) -> str:
    lines, host = _describe(root, CALLER, count(1))
    return "\n".join(_add(lines, host, CALLER, "iterator"))


def _describe(stream: Stream, reader: str, numbers: Iterator[int]) -> tuple[list[str], str]:
    """The lines for a stream that `reader` reads, and the process of the last line."""
    if isinstance(stream, Producer):
        return _describe(stream.inputs[0], f"producer {next(numbers)}", numbers)
    if isinstance(stream, ChainEnd):
        return _describe(stream.inputs[0], reader, numbers)
    branches = [_describe(each, reader, numbers) for each in stream.inputs]
    labels = chain_label(stream.ops)
    if len(branches) == 1:
        lines, host = branches[0]
    else:
        lines, host = [], ""
        for number, (branch, last) in enumerate(branches, 1):
            lines += [
                f"branch {number}:",
                *(f"    {line}" for line in branch + [f"  ↓ {_way(last)}"] * (last != reader)),
            ]
    if not (isinstance(stream, Stage) and stream.workers):
        return _add(lines, host, reader, labels), reader
    pool = f"pool of {stream.workers} worker{'s' * (stream.workers > 1)}"
    if isinstance(stream, RayStage):
        pool = f"{pool if stream.asked else 'pool of one worker for each CPU'} on Ray"
    via = "" if host == reader else f", by way of {'the ' * (reader == CALLER)}{reader}"
    return [*lines, f"  ↓ {_way(pool)} to each worker{via}, in {stream.tasks}", f"{pool}: {labels}"], pool


def _way(host: str) -> str:
    return "object store" if host.endswith("on Ray") else "ring"


def _add(lines: list[str], host: str, process: str, labels: str) -> list[str]:
    if host == process:
        return [*lines[:-1], f"{lines[-1]} → {labels}"]
    ring = [f"  ↓ {_way(host)} from each worker" if host.startswith("pool") else "  ↓ ring"] if host else []
    return [*lines, *ring, f"{process}: {labels}"]
