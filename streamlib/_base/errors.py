"""What a pipeline raises and warns."""

import traceback


class PipelineError(RuntimeError):
    """A fault in the data or in your code. It arrives after the rows before it.

    The message names the step and the row, or the file and the line. Your own exception, if there is one, is
    `__cause__`. The iterator's workers have ended, and every later `next` raises the error again.
    """


class PipelineWarning(RuntimeWarning):
    """The pipeline went on, but a worker was replaced or stalls, a sample was bad, or a resume replays epochs."""


class BadRow(Exception):
    """Raised by a step, after it has yielded the rows before the bad one. The engine adds the step and the location.

    `index` counts within the block that the step was given.
    """

    def __init__(self, index: int, reason: str) -> None:
        super().__init__(reason)
        self.index = index


class BadValue(Exception):
    """User code returned something that cannot be a row. The message says it all, so no traceback is shown."""


# `sys.exit()` inside user code is a fault like any other: it must not end the trainer, or look like the data's end.
USER_FAULTS = (Exception, SystemExit)


def explain(error: BaseException) -> str:
    """An exception from user code as text, with the part of its traceback that lies outside streamlib."""
    if isinstance(error, BadValue):
        return str(error)
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith("streamlib."):
        frames = frames.tb_next
    summary = "".join(traceback.format_exception_only(error)).strip()
    if frames is None:
        return summary
    return summary + "\n\n" + "".join(traceback.format_exception(type(error), error, frames)).rstrip()
