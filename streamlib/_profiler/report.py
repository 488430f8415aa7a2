"""What a profile found."""

import json
import os
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from .meter import WAITING, Span, TimedPart

KEEPS_UP = 0.05  # the share of its time that a trainer may wait before the pipeline is called slow


class StepTime(NamedTuple):
    name: str
    where: str
    rows: int
    seconds: float  # summed over its workers
    rows_per_second: float  # if its process or pool did nothing else
    share: float  # of all the steps' time


class RingTime(NamedTuple):
    writer: str
    full_seconds: float  # its writers had work to hand, but were not let on
    empty_seconds: float  # its reader wanted a block, and there was none


@dataclass
class Trace:
    """What the clocks have recorded."""

    parts: list[TimedPart] = field(default_factory=list)
    spans: dict[int, list[Span]] = field(default_factory=lambda: defaultdict(list))  # by process
    ended: float = 0


@dataclass
class Report:
    """What `profile` returns. Print it for a table of the steps and a line of advice.

    Attributes:
        rows: The rows that the trainer received. It is 0 if none came in time.
        seconds: How long the profile ran.
        wait_seconds: How long the trainer waited for data.
        peak_memory: Bytes of summed PSS, your own process included. It is sampled on Linux, and 0 elsewhere.
    """

    rows: int = 0
    seconds: float = 0
    wait_seconds: float = 0
    peak_memory: int = 0  # bytes of summed PSS, this process included; 0 where the system does not tell
    _trace: Trace = field(default_factory=Trace, repr=False)

    @property
    def rows_per_second(self) -> float:
        """The rate that the trainer saw."""
        return self.rows / self.seconds

    @property
    def steps(self) -> list[StepTime]:
        """A named tuple for each step.

        It has the step's `name`, with `#2` where that repeats, `where` it ran, its `rows` and `seconds`, its `share` of
        all the steps' time, and the `rows_per_second` that its process or pool would make of it alone.
        """
        return [step for _, step in self._steps()]

    @property
    def rings(self) -> list[RingTime]:
        """A named tuple for the ring of each pool and producer.

        It has the `writer`, the `full_seconds` for which that was held back, and the `empty_seconds` for which the
        reader waited.
        """
        seconds, load, started = self._totals()[0], self._loads(), self._starts()
        rings = []
        for number, part in enumerate(self._trace.parts):
            if part.after is not None:
                idle = self._trace.ended - started[part.host] - load[part.host]
                rings.append(RingTime(part.host, max(idle - sum(seconds[at] for at in part.after), 0), seconds[number]))
        return rings

    @property
    def bottleneck(self) -> str:
        """The slowest step of the busiest process or pool."""
        return self._slowest()[1].name

    @property
    def advice(self) -> str:
        """One line on what to do."""
        part, step = self._slowest()
        if self.wait_seconds < KEEPS_UP * self.seconds:
            return f"The pipeline keeps up: the trainer waits for {self.wait_seconds / self.seconds:.0%} of the time."
        said = f"{step.name} takes {step.share:.0%} of the time{part.advice}"
        return said if self.rows else f"No row has come out. {said}"

    def write_timeline(self, path: str | os.PathLike[str]) -> None:
        """Write what every process did when, as a trace that Perfetto opens.

        Args:
            path: The JSON file to write.
        """
        events = []
        for process, spans in self._trace.spans.items():
            shown = [(span, self._trace.parts[span.part]) for span in spans if span.part != WAITING and span.seconds]
            for _, part in [each for each in shown if each[1].after is None][:1]:
                events.append({"ph": "M", "name": "process_name", "pid": process, "args": {"name": part.host}})
            for span, part in shown:
                lane = process if part.after is None else span.part
                times = {"ts": span.began * 1e6, "dur": span.seconds * 1e6}
                events.append(
                    {"ph": "X", "name": part.name, "pid": process, "tid": lane, "args": {"rows": span.rows}} | times
                )
        Path(path).write_text(json.dumps({"traceEvents": events}))

    def __str__(self) -> str:
        width = max(len(step.name) for step in self.steps)
        lines = [
            f"{self.rows:,} rows in {self.seconds:.2f} s: {self.rows_per_second:,.0f} rows/s. The trainer waited for "
            f"{self.wait_seconds:.2f} s. Peak memory was {self.peak_memory / 1e6:,.0f} MB.",
            "",
            f"{'step':{width}}  {'where':16}{'rows':>12}{'rows/s':>14}{'share':>7}",
            *(
                f"{s.name:{width}}  {s.where:16}{s.rows:12,}{s.rows_per_second:14,.0f}{s.share:7.0%}"
                for s in self.steps
            ),
            "",
            *(f"ring from {r.writer}: full {r.full_seconds:.2f} s, empty {r.empty_seconds:.2f} s" for r in self.rings),
            f"bottleneck: {self.bottleneck}",
            self.advice,
        ]
        return "\n".join(lines)

    def _totals(self) -> tuple[defaultdict[int, float], Counter[int]]:
        seconds, rows = defaultdict[int, float](float), Counter[int]()
        for spans in self._trace.spans.values():
            for span in spans:
                seconds[span.part] += span.own
                rows[span.part] += span.rows
        return seconds, rows

    def _steps(self) -> list[tuple[TimedPart, StepTime]]:
        seconds, rows = self._totals()
        working = [(part, rows[at], seconds[at]) for at, part in enumerate(self._trace.parts) if part.after is None]
        total = sum(spent for _, _, spent in working) or 1
        return [
            (part, StepTime(part.name, part.host, count, spent, spent and count * part.workers / spent, spent / total))
            for part, count, spent in working
        ]

    def _starts(self) -> defaultdict[str, float]:
        """When each process or pool began its work."""
        starts = defaultdict[str, float](lambda: self._trace.ended)
        for spans in self._trace.spans.values():
            for span in spans:
                if span.part != WAITING and span.began and (part := self._trace.parts[span.part]).after is None:
                    starts[part.host] = min(starts[part.host], span.began)
        return starts

    def _loads(self) -> defaultdict[str, float]:
        """How long each process, or a pool's average worker, was busy."""
        loads = defaultdict[str, float](float)
        for part, step in self._steps():
            loads[part.host] += step.seconds / part.workers
        return loads

    def _slowest(self) -> tuple[TimedPart, StepTime]:
        loads = self._loads()
        return max(self._steps(), key=lambda each: (loads[each[0].host], each[1].seconds))
