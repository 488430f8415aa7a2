"""Turns a `Format`'s notices into warnings."""

from streamlib._graph.context import FlowContext, StepContext
from streamlib._io.records import Format, Notice

from .listing import locate_row

MOST_OF_A_KIND = 5


class Warner:
    """It sends each cause only once, so that a fault in every record does not fill the ring with repeats."""

    def __init__(self, files: list[str], format: Format) -> None:
        self._files = files
        self._format = format
        self._sent: dict[str, set[str]] = {}  # by kind

    def has_sent(self, cause: str) -> bool:
        return cause in self._sent.get(cause.partition(":")[0], ())

    def warn(self, context: FlowContext | StepContext, notice: Notice, origin: int) -> None:
        sent = self._sent.setdefault(notice.cause.partition(":")[0], set())
        if notice.cause not in sent and len(sent) < MOST_OF_A_KIND:
            sent.add(notice.cause)
            place = locate_row(self._files, self._format.unit, origin)
            context.warn(f"{self._format.kind}: {notice.cause}", f"In {place}: {notice.message}")
