"""Runs a pipeline under the clocks."""

import math
import os
import re
import time
from collections.abc import Iterable
from contextlib import closing, suppress
from numbers import Real
from pathlib import Path
from typing import Any

from .. import checks, getters
from ..explain import CALLER
from ..notices import Notices
from ..progress import forkable_tqdm
from ..readable import Readable
from .meter import Instruments, Span
from .report import Report

SAMPLE_SECONDS = 0.2


class _Recorder(Notices):
    def __init__(self, report: Report) -> None:
        super().__init__(0)
        self._report = report

    def __call__(self, notice: Any) -> None:
        if isinstance(notice, dict):
            self._report._spans[notice["process"]] += (Span(*span) for span in notice["spans"])
        else:
            super().__call__(notice)


def profile(dataset: Readable, *, seconds: float = 10, step_seconds: float = 0, progress: bool = False) -> Report:
    """Run one epoch, or `seconds` of it, and report where the time went.

    `step_seconds` stands in for the trainer: it sleeps that long after each row. `progress` shows a bar.
    """
    if not isinstance(dataset, Readable):
        raise TypeError(f"dataset must be a dataset, got {type(dataset).__name__}.")
    for name, value in (("seconds", seconds), ("step_seconds", step_seconds)):
        if not isinstance(value, Real) or not value >= 0:
            raise ValueError(f"{name} must be a number that is not negative, got {value!r}.")
    instruments = Instruments(CALLER)
    report = Report(_parts=instruments.parts)
    form = "{l_bar}{bar}| {n:.1f}/{total:g} s{postfix}" if math.isfinite(seconds) else "{n:.1f} s{postfix}"
    bar = forkable_tqdm()(total=seconds, bar_format=form, leave=False, disable=not checks.flag("progress", progress))
    with bar, closing(getters.peek(dataset._node, _Recorder(report), instruments)) as blocks:
        began = asked = time.monotonic()
        sample_at = 0.0
        for block in blocks:
            report.wait_seconds += time.monotonic() - asked
            rows = len(block)
            if step_seconds:
                rows = min(rows, max(math.ceil(min(began + seconds - asked, 1e9) / step_seconds), 1))
                time.sleep(step_seconds * rows)
            report.rows += rows
            if (elapsed := time.monotonic() - began) >= sample_at:
                report.peak_memory = max(report.peak_memory, _memory({os.getpid(), *report._spans}))
                sample_at = min(2 * elapsed, elapsed + SAMPLE_SECONDS)
                bar.set_postfix_str(f"{report.rows:,} rows", refresh=False)
                bar.update(min(elapsed, seconds) - bar.n)
            asked = time.monotonic()
            if elapsed >= seconds:
                break
        report.seconds = asked - began if report.rows else time.monotonic() - began
    return report


def _memory(processes: Iterable[int]) -> int:
    total = 0
    for process in processes:
        with suppress(OSError):
            total += sum(map(int, re.findall(r"^Pss: +(\d+)", Path(f"/proc/{process}/smaps_rollup").read_text(), re.M)))
    return total * 1024
