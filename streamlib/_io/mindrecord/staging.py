"""Putting the files of a set in place, all or none.

They are written into a hidden folder beside their place, whose writer holds a lock. One rename of that folder, from
`.partial` to `.whole`, commits them. Before it, the old set has not been touched. After it, whoever next opens a set in
that place finishes moving the files out, if the writer could not. Writers of one set take turns to commit.
"""

import fcntl
import hashlib
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from streamlib._base.errors import PipelineError
from streamlib.workers import OwnedFile

_PREFIX = ".streamlib-set-"  # without the set's name, which programs look for among a folder's entries


class StagedSet:
    def __init__(self, path: str) -> None:
        """`path` is the set's name, without the number of a shard."""
        place, own = Path(path).parent, _hidden(path)
        for other in place.glob(f"{own}-*.partial"):  # what writers of this set that were killed have left
            with suppress(OSError), OwnedFile(other / "writing") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(other)
        self._folder = place / f"{own}-{secrets.token_hex(6)}.partial"
        self._folder.mkdir()
        self.files = self._folder / "files"  # to be filled
        self.files.mkdir()
        self._lock = OwnedFile(self._folder / "writing", "w")
        _wait_for(self._lock)

    def commit(self, check: Callable[[], None]) -> None:
        """`check` may refuse by raising. No other writer commits between its call and this commit."""
        for path in self.files.iterdir():
            _sync(path)
            with suppress(OSError):  # a set that was private stays so
                shutil.copymode(self._folder.parent / path.name, path)
        _sync(self.files)
        # A lock of its own, as processes that were forked meanwhile hold the other, and readers wait for this one.
        turn = self._folder.with_name(f"{_hidden(min(os.listdir(self.files)))}.turn")
        with OwnedFile(self._folder / "moving", "w") as lock, _alone(turn):
            _wait_for(lock)
            _sync(self._folder)
            check()
            whole = self._folder.rename(self._folder.with_suffix(".whole"))
            self._lock.close()
            _sync(whole.parent)
            _move_out(whole, lock)

    def discard(self) -> None:
        self._lock.close()
        shutil.rmtree(self._folder, ignore_errors=True)


def finish_commits(place: str) -> list[str]:
    """Wait for the commits in a folder, and finish those whose writers have died. Returns the paths that were due."""
    due = []
    for whole in Path(place).glob(f"{_PREFIX}*.whole"):
        try:
            with suppress(FileNotFoundError), OwnedFile(whole / "moving") as lock:  # or it has just been finished
                due += [os.path.join(place, name) for name in os.listdir(whole / "files")]
                _wait_for(lock)
                _move_out(whole, lock)
        except OSError as error:
            raise PipelineError(
                f"A commit of MindRecord files was cut short, and cannot be finished: {error}. Move the files in "
                f"{str(whole / 'files')!r} to {place!r}, and remove {whole.name!r}."
            ) from error
    return due


def _move_out(whole: Path, lock: OwnedFile) -> None:
    """MindSpore opens no file without its `.db`. So the old ones go first, and the new ones last: it reads no mix."""
    names = set(os.listdir(whole / "files"))
    data = {name for name in names if f"{name}.db" in names}
    for name in data:
        (whole.parent / f"{name}.db").unlink(missing_ok=True)
    for name in [*sorted(data), *sorted(names - data)]:
        (whole / "files" / name).replace(whole.parent / name)
    _sync(whole.parent)
    lock.close()  # or NFS would keep the folder
    shutil.rmtree(whole, ignore_errors=True)


def _hidden(path: str) -> str:
    return _PREFIX + hashlib.sha256(os.fsencode(Path(path).name)).hexdigest()[:12]


@contextmanager
def _alone(path: Path) -> Iterator[None]:
    """Hold a lock whose file exists only meanwhile."""
    while True:
        with OwnedFile(path, "a") as lock:
            _wait_for(lock)
            try:
                held = os.path.samestat(os.fstat(lock.fileno()), path.stat())
            except FileNotFoundError:
                held = False  # the last holder has removed it
            if held:
                try:
                    yield
                finally:
                    path.unlink(missing_ok=True)
                return


def _wait_for(lock: OwnedFile) -> None:
    with suppress(OSError):  # a file system without locks
        fcntl.flock(lock, fcntl.LOCK_EX)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
