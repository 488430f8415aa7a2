"""What a pipeline that is read inside the user's code takes from the pipeline around it, so that a resume is exact."""

from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass
class OuterTask:
    """One task of a user step, or one pass of a generator."""

    key: int  # of its step in this pass
    task: int
    pass_number: int
    has_history: bool  # so a resume replays it, and the datasets that it reads may go on counting their epochs
    runners: int = 0  # that it has started
    made: set[int] = field(default_factory=set)  # the ids of the `Epochs` of the datasets that it has built
    loops: dict[int, int] = field(default_factory=dict)  # by such an id, over those that were there before


outer_task: ContextVar[OuterTask | None] = ContextVar("outer_task", default=None)
