"""`pipe_command`: a shell command turns each file into slot lines.

Files are read in order, so the commands for later files write to unlinked temporary files until their turn comes.
"""

import codecs
import os
import signal
import subprocess
import sys
import threading
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import islice
from typing import Any

from streamlib._base import row_order, settings
from streamlib._base.errors import PipelineError
from streamlib._data.block import Block, Cursor
from streamlib._graph.context import FlowContext
from streamlib._graph.contract import Op, Size
from streamlib._graph.recipe import Recipe, digest
from streamlib._io.lines import LF, MAX_RECORD_BYTES
from streamlib._io.records import Chunk, Format
from streamlib._sources.files.listing import origins
from streamlib._sources.files.scan import Scan
from streamlib.workers import temporary_fault, temporary_file, way_out

from .text_format import lines_of, without_blank_lines

AHEAD_BYTES = 2 << 30  # a command waits once it has written this much before its turn
STDERR_BYTES = 2000

# Leads the command's process group, and kills it when its input ends: that is, when we do, in whatever way.
_GUARD = ["sh", "-c", "trap '' HUP INT TERM; read line; kill -9 0"]
# To a terminal that group is a background job, which would be stopped for ever if it touched the terminal.
_SHELL = ["bash", "-c", """trap '' TTIN TTOU; exec bash -o pipefail -c "$0" """]
_READER_LEFT = 128 + signal.SIGPIPE  # the status of `zcat | head`, which has done what was asked


class Command:
    """One run of the command, with a file as its standard input."""

    def __init__(self, command: str, path: str) -> None:
        self._name = f"pipe_command {command!r} on file {path!r}"
        self._its_turn = False
        self._fault: OSError | None = None
        with ExitStack() as stack:
            self._spool = stack.enter_context(temporary_file())
            self._stderr = stack.enter_context(temporary_file())
            guard = stack.enter_context(subprocess.Popen(_GUARD, stdin=subprocess.PIPE, process_group=0))
            with open(path, "rb") as file:
                streams: Any = {"stdin": file, "stdout": subprocess.PIPE, "stderr": self._stderr, "bufsize": 0}
                shell = [*_SHELL, command]
                self._process: Any = stack.enter_context(subprocess.Popen(shell, process_group=guard.pid, **streams))
            self._spooler = threading.Thread(target=self._run_ahead, daemon=True)
            self._spooler.start()
            stack.callback(self._spooler.join, 1)  # longer only if a process that has left the group holds the pipe
            stack.callback(_kill_group, guard.pid)
            self._parts, self._parent = stack.pop_all(), os.getpid()

    def close(self) -> None:
        if os.getpid() == self._parent:  # not a forked child's to end
            self._parts.close()

    def _run_ahead(self) -> None:
        try:
            while not self._its_turn and self._spool.tell() < AHEAD_BYTES:
                if not self._spool.write(self._process.stdout.read(row_order.PIECE_BYTES)):
                    return
        except OSError as error:
            self._fault = error
        except ValueError:  # the command has been closed
            pass

    def pieces(self) -> Iterator[bytes]:
        """Its output in pieces of one size, whatever the timing. The last is shorter, and may be empty."""
        self._its_turn = True
        self._spooler.join()
        if self._fault:
            raise PipelineError(temporary_fault(f"the output of {self._name}", self._fault))
        self._spool.seek(0)
        held = bytearray()
        for source in (self._spool, self._process.stdout):
            while data := source.read(row_order.PIECE_BYTES - len(held)):
                held += data
                if len(held) == row_order.PIECE_BYTES:
                    yield bytes(held)
                    held.clear()
        yield bytes(held)

    def finish(self) -> None:
        """Raise if it has failed. If not, pass on what it wrote to stderr."""
        status = self._process.wait()
        if status in (0, _READER_LEFT):
            self._stderr.seek(0)
            sys.stderr.writelines(line.decode(errors="replace") for line in self._stderr.read().splitlines(True))
            return
        self._stderr.seek(max(os.fstat(self._stderr.fileno()).st_size - STDERR_BYTES, 0))
        said = self._stderr.read().decode(errors="replace").strip()
        ending = f"exited with status {status}" if status > 0 else f"was killed by signal {-status}"
        raise PipelineError(f"{self._name} {ending}. " + (f"Its stderr ends:\n{said}" if said else "It said nothing."))

    def chunks(self) -> Iterator[Chunk]:
        """Its lines. A chunk's mark is a checksum of the output so far. A failed command's last line may be cut."""
        rest, line, checksum = bytearray(), 1, 0
        for number, piece in enumerate(self.pieces()):
            checksum = zlib.crc32(piece, checksum)
            rest += piece if number else piece.removeprefix(codecs.BOM_UTF8)
            if end := rest.rfind(LF) + 1:
                yield (chunk := lines_of(rest[:end], line, checksum))
                rest, line = rest[end:], line + len(chunk.records)
            elif len(rest) >= MAX_RECORD_BYTES:
                raise PipelineError(f"{self._name}: line {line} passes the limit of {MAX_RECORD_BYTES >> 20} MiB.")
        self.finish()
        if rest:
            yield lines_of(rest + b"\n", line, checksum)


def _kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


class Piped(Scan):
    """The lines that the command makes of each file. Its seek is [file, its first position, chunk, checksum]."""

    def __init__(self, files: list[str], format: Format, command: str, at_once: int | None) -> None:
        super().__init__(files, format, False, None, False)
        self._command = command
        self._at_once = at_once
        self.label = f"{self.label} through {command!r}"
        self.locate = partial(_locate_in_output, self.locate)

    def recipe(self) -> Recipe:
        return super().recipe()._replace(kind="pipe_command", settings={"command": digest(self._command)})

    def size(self, *inputs: Size) -> Size:
        return None

    def prepared(self, paired: bool) -> Op:
        at_once = 1 if settings.current.debug else self._at_once or settings.current.workers_or_default()
        return super().prepared(paired).replace(_at_once=at_once)

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        first, start, known, checksum = cursor.seek or (0, 0, None, None)
        with closing(self._commands(first)) as commands:
            for file, command in enumerate(commands, first):
                position = start
                for number, chunk in enumerate(without_blank_lines(self._reader.watch(file).checked(command.chunks()))):
                    if (number, chunk.mark) == (known, checksum):
                        known = None
                    if known is None:
                        seek = [file, start, number, chunk.mark]
                        yield Block([chunk.records], origins(file, chunk.locations), position, seek)
                    position += len(chunk.records)
                if known is not None:
                    raise PipelineError(
                        f"Cannot go on inside file {self._files[file]!r}: pipe_command {self._command!r} has not "
                        "written the same lines as before. If it draws random numbers, seed it."
                    )
                start = position

    def _commands(self, first: int) -> Any:
        """Each file's command, with the next ones running already. It is ended when the next is asked for."""
        running: deque[Command] = deque()
        paths, fault = iter(self._files[first:]), None
        try:
            while True:
                for path in islice(paths, 0 if fault else (self._at_once or 1) - len(running)):
                    try:
                        running.append(Command(self._command, path))
                    except OSError as error:  # the files before it are read first
                        fault = PipelineError(
                            f"Cannot start pipe_command on file {path!r}: {error}. {way_out(error)}".strip()
                        )
                        break
                if not running:
                    break
                yield running[0]
                running.popleft().close()
        finally:
            for command in running:
                command.close()
        if fault:
            raise fault


def _locate_in_output(in_file: Any, origin: int) -> str:
    return f"{in_file(origin)} of pipe_command's output"
