"""Runs a pipeline under the clocks."""

import math
import os
import re
import sys
import time
from collections.abc import Generator, Iterable
from contextlib import closing, suppress
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamlib._api.readable import Readable, node_of
from streamlib._base import checks
from streamlib._base.bars import forkable_tqdm
from streamlib._plan.explain import CALLER
from streamlib._runtime.execution import peek
from streamlib._runtime.notices import Notices

from .meter import Instruments, Span, meter
from .report import Report, Trace

if TYPE_CHECKING:
    from streamlib._frameworks.torch.data_loader.loader import DataLoader

SAMPLE_SECONDS = 0.2
PATIENCE = 1.0  # seconds. A wait for a block may be cut short once it has lasted this long, and twice any before it


class _TimeIsUp(BaseException):
    """Unwinds a wait for a block. It is no `Exception`, so that it is not taken for a fault."""


class _Recorder(Notices):
    """Gets the spans, which also come while no block does."""

    def __init__(self, report: Report, trace: Trace, seconds: float, bar: Any) -> None:
        super().__init__(0)
        self._report, self._trace, self._seconds, self._bar = report, trace, seconds, bar
        self._sample_at = 0.0
        self.patience = PATIENCE
        report.peak_memory = _memory([os.getpid()])
        self.began = self.asked = time.monotonic()

    def __call__(self, notice: Any) -> None:
        if not isinstance(notice, dict):
            super().__call__(notice)
            return
        self.keep(notice)
        if time.monotonic() - self.asked > self.patience and not self.goes_on():
            raise _TimeIsUp

    def keep(self, notice: dict[str, Any]) -> None:
        self._trace.spans[notice["process"]] += (Span(*span) for span in notice["spans"])

    def goes_on(self) -> bool:
        """Whether there is time left. Now and then it samples the memory and moves the bar."""
        report, elapsed = self._report, time.monotonic() - self.began
        if elapsed >= self._sample_at:
            report.peak_memory = max(report.peak_memory, _memory({os.getpid(), *self._trace.spans}))
            cost = time.monotonic() - self.began - elapsed  # it grows with the memory
            self._sample_at = elapsed + min(elapsed, max(SAMPLE_SECONDS, 20 * cost))
            self._bar.set_postfix_str(f"{report.rows:,} rows", refresh=False)
            self._bar.update(min(elapsed, self._seconds) - self._bar.n)
        return elapsed < self._seconds


def profile(
    dataset: "Readable | DataLoader[Any]", *, seconds: float = 10, step_seconds: float = 0, progress: bool = False
) -> Report:
    """Run one epoch, or the start of it, and return a `Report` of where the time went.

    Args:
        dataset: The pipeline to run, or a DataLoader, whose batches then count as the rows.
        seconds: Stop after this long.
        step_seconds: Sleep this long after each row, in place of a trainer.
        progress: Show a bar.

    Example:
        >>> ds.profile(ds.NumpySlicesDataset(np.arange(64)).batch(8)).rows
        8
    """
    loaders = sys.modules.get("streamlib._frameworks.torch.data_loader.loader")
    if not isinstance(dataset, Readable) and not (loaders and isinstance(dataset, loaders.DataLoader)):
        raise TypeError(f"dataset must be a dataset or a streamlib.DataLoader, got {type(dataset).__name__}.")
    for name, value in (("seconds", seconds), ("step_seconds", step_seconds)):
        if not isinstance(value, Real) or not value >= 0:
            raise ValueError(f"{name} must be a number that is not negative, got {value!r}.")
    instruments = Instruments(CALLER)
    report = Report(_trace=(trace := Trace(instruments.parts)))
    form = "{l_bar}{bar}| {n:.1f}/{total:g} s{postfix}" if math.isfinite(seconds) else "{n:.1f} s{postfix}"
    bar = forkable_tqdm()(total=seconds, bar_format=form, leave=False, disable=not checks.flag("progress", progress))
    recorder = _Recorder(report, trace, seconds, bar)
    source: Generator[Any, None, None]
    if isinstance(dataset, Readable):
        source = peek(node_of(dataset), recorder, instruments)
    else:
        from . import data_loader  # which imports torch

        trace.parts += data_loader.parts_of(dataset)
        source = data_loader.timed_batches(dataset, recorder)
    try:
        with bar, closing(source) as blocks:
            while True:
                block: Any = None
                with suppress(_TimeIsUp):
                    block = next(blocks, None)
                trace.ended = time.monotonic()
                report.wait_seconds += (waited := trace.ended - recorder.asked)
                recorder.patience = max(recorder.patience, 2 * waited)
                if block is None:
                    break
                rows = len(block)
                if step_seconds:
                    left = min(recorder.began + seconds - trace.ended, 1e9)
                    rows = min(rows, max(math.ceil(left / step_seconds), 1))
                    time.sleep(step_seconds * rows)
                report.rows += rows
                goes_on = recorder.goes_on()
                trace.ended = recorder.asked = time.monotonic()
                if not goes_on:
                    break
    finally:
        meter().flush(recorder.keep)  # or the next profile would get them
    report.seconds = trace.ended - recorder.began
    return report


def _memory(processes: Iterable[int]) -> int:
    total = 0
    for process in processes:
        with suppress(OSError):
            total += sum(map(int, re.findall(r"^Pss: +(\d+)", Path(f"/proc/{process}/smaps_rollup").read_text(), re.M)))
    return total * 1024
