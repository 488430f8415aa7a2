"""What a running pipeline has to tell the user besides its rows."""

import warnings
from typing import Any

from streamlib._base.errors import PipelineWarning

WARNED_PER_EPOCH = 100


class Notices:
    """Takes a warning as text, one to give once as [cause, message], or a bad sample.

    That is [its epoch or None for the present one, what identifies it, message].
    """

    def __init__(self, epoch: int, causes: set[str] | None = None) -> None:
        self._causes = set() if causes is None else causes  # that have been warned of
        self.bad_samples = 0
        self._epoch = epoch
        self._seen: set[tuple[int, ...]] = set()  # a producer that is replaced may meet a bad row again
        self._early: list[Any] = []  # from workers that are in a later epoch already

    def __call__(self, notice: Any) -> None:
        if isinstance(notice, str):
            warnings.warn(notice, PipelineWarning, stacklevel=1)
            return
        if len(notice) == 2:
            if notice[0] not in self._causes:
                self._causes.add(notice[0])
                self(notice[1])
            return
        epoch, identity, message = notice
        epoch = self._epoch if epoch is None else epoch
        if epoch > self._epoch:
            self._early.append(notice)
        elif epoch == self._epoch and tuple(identity) not in self._seen:
            self._seen.add(tuple(identity))
            self.bad_samples += 1
            if len(self._seen) <= WARNED_PER_EPOCH:
                self(f"Epoch {epoch}: {message}")
            if len(self._seen) == WARNED_PER_EPOCH + 1:
                self(
                    f"Epoch {epoch} has more than {WARNED_PER_EPOCH} bad samples. The iterator's bad_samples counts on."
                )

    def begin(self, epoch: int) -> None:
        if epoch != self._epoch:
            self._epoch, self._seen, early, self._early = epoch, set(), self._early, []
            for notice in early:
                self(notice)
