"""What lies around a pipeline: open files, terminals, other builds of Python, the collector, and limits."""

import concurrent.futures
import contextlib
import os
import pty
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
import threading
import time

import numpy as np
import psutil
import pytest
from support import eventually, gone, numbers, output_of, values

import streamlib as ds


class Records:
    def __init__(self, file, count):
        self.file, self.count = file, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        self.file.seek(index * 8)
        time.sleep(0.0001)  # for another worker to seek in
        return np.frombuffer(self.file.read(8), np.int64)[0]


OPENERS = {
    "r+b": lambda path, buffering: path.touch() or open(path, "r+b", buffering),  # noqa: SIM115
    "w+b": lambda path, buffering: open(path, "w+b", buffering),  # noqa: SIM115
    "a+b": lambda path, buffering: open(path, "a+b", buffering),  # noqa: SIM115
    "TemporaryFile": lambda _, buffering: tempfile.TemporaryFile(buffering=buffering),  # noqa: SIM115
    "NamedTemporaryFile": lambda _, buffering: tempfile.NamedTemporaryFile(buffering=buffering),  # noqa: SIM115
}


@pytest.mark.slow
@pytest.mark.parametrize("left", ["written", "rewound", "read to its end"])
@pytest.mark.parametrize("buffering", [64, pytest.param(0, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", OPENERS)
def test_workers_do_not_share_the_offset_of_a_file_open_for_update(tmp_path, kind, buffering, left):
    with OPENERS[kind](tmp_path / "data", buffering) as file:
        for number in np.arange(301):
            file.write(number.tobytes())  # the last ones stay in the buffer
        source = Records(file, 301)
        if left != "written":
            source[0 if left == "rewound" else 300]
        position = file.tell()
        dataset = ds.GeneratorDataset(source, "x", shuffle=False, num_parallel_workers=3)
        assert values(dataset) == list(range(301))
        assert sorted(values(dataset.shuffle(9).map(abs))) == list(range(301))  # a pool inside a producer
        assert (file.tell(), file.seek(0, os.SEEK_END)) == (position, 301 * 8)


@pytest.mark.slow_except("a-seek to the end", "a+-program")
@pytest.mark.parametrize("way", ["write", "seek to the end", "descriptor", "program"])
@pytest.mark.parametrize("mode", ["w", "a", "w+", "a+"])
def test_workers_and_their_parent_all_add_to_a_log(tmp_path, mode, way):
    def logged(x):
        if way == "descriptor":
            os.write(log.fileno(), b"%d\n" % x)
        elif way == "program":
            subprocess.run(["echo", str(x)], stdout=log, check=True)
        else:
            if way == "seek to the end":
                log.seek(0, os.SEEK_END)
            log.write(f"{x}\n")
            log.flush()
        return x

    with open(tmp_path / "log", mode) as log:
        print(-1, file=log, flush=True)
        values(numbers(30).map(logged, num_parallel_workers=1 if way == "seek to the end" else 3))
        print(30, file=log)
    assert sorted(map(int, (tmp_path / "log").read_text().split())) == list(range(-1, 31))


@contextlib.contextmanager
def in_the_foreground_of_a_terminal(folder, program):
    """Yields the script's process, and the terminal's keyboard and screen."""
    (folder / "program.py").write_text("import streamlib as ds\n" + textwrap.dedent(program))
    terminal, its_end = pty.openpty()
    # As a shell does: the session's leader stays, and gives the terminal to a job of its own.
    shell = """if True:
        import fcntl, os, signal, subprocess, sys, termios
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        def to_the_foreground():
            signal.signal(signal.SIGTTOU, signal.SIG_IGN)
            os.tcsetpgrp(0, os.getpid())
            signal.signal(signal.SIGTTOU, signal.SIG_DFL)
        subprocess.run([sys.executable, "-u", "program.py"], process_group=0, preexec_fn=to_the_foreground)
    """
    ends = dict.fromkeys(["stdin", "stdout", "stderr"], its_end)
    with subprocess.Popen([sys.executable, "-c", shell], cwd=folder, start_new_session=True, **ends) as leader:
        os.close(its_end)
        with open(terminal, "r+b", 0) as screen:
            eventually(psutil.Process(leader.pid).children)
            (job,) = psutil.Process(leader.pid).children()
            try:
                yield job, screen
            finally:
                with contextlib.suppress(psutil.NoSuchProcess):
                    job.kill()


def shown_until(screen, text):
    shown = b""
    while text not in shown:
        assert select.select([screen], [], [], 20)[0], f"it hangs after {shown}"
        shown += screen.read(4096)
    return shown


FFMPEG = "ffmpeg -loglevel error -f lavfi -i anullsrc -t 0.1 -f null -"


@pytest.mark.slow_except("cat; true")
@pytest.mark.parametrize("command", ["stty sane", "stty tostop; echo printed", "cat; true", FFMPEG])
def test_a_map_may_run_a_program_that_touches_the_terminal(tmp_path, command):
    if not shutil.which(command.split()[0].strip(";")):
        pytest.skip("the program is not installed")
    program = f"""
        import subprocess
        dataset = ds.NumpySlicesDataset([1, 2]).map(lambda x: subprocess.call({command!r}, shell=True))
        print([int(status) for status, in dataset], "done")
    """
    with in_the_foreground_of_a_terminal(tmp_path, program) as (_, screen):
        assert b"[0, 0] done" in shown_until(screen, b"done")


PIPED = """
    from streamlib.slots import QueueDataset, Slot
    with open("part", "w") as file:
        file.write("1 7\\n1 8\\n")
    def piped(command):
        dataset = QueueDataset()
        dataset.init(batch_size=1, use_var=[Slot("x", "int64")], pipe_command=command)
        dataset.set_filelist(["part"])
        return dataset
"""


@pytest.mark.slow
@pytest.mark.parametrize("debug", [False, True])
def test_a_pipe_command_may_touch_the_terminal(tmp_path, debug):
    program = f"""{PIPED}
    ds.config.set_debug_mode({debug})
    print(sum(1 for _ in piped("stty sane < /dev/tty && cat")), "done")
    """
    with in_the_foreground_of_a_terminal(tmp_path, program) as (_, screen):
        assert b"2 done" in shown_until(screen, b"done")


def test_ctrl_z_and_ctrl_c_on_a_terminal_still_stop_and_end_it_all(tmp_path):
    program = """
        import subprocess
        list(ds.NumpySlicesDataset([1]).map(lambda x: subprocess.call("stty sane; echo ready; sleep 99", shell=True)))
    """
    with in_the_foreground_of_a_terminal(tmp_path, program) as (job, screen):
        shown_until(screen, b"ready")
        family = [job, *job.children(recursive=True)]
        screen.write(b"\x1a")
        eventually(lambda: job.status() == psutil.STATUS_STOPPED)
        job.resume()
        screen.write(b"\x03")
        assert shown_until(screen, b"KeyboardInterrupt").count(b"Traceback") == 1
        eventually(lambda: all(map(gone, family)))


def test_rings_stay_in_memory_in_a_python_without_memfd_create(tmp_path):
    program = """if True:
        import os
        del os.memfd_create  # as in conda-forge's build
        import numpy as np, streamlib as ds
        (row,) = next(iter(ds.NumpySlicesDataset([1]).map(lambda x: np.ones(1 << 20))))
        for line in open("/proc/self/maps"):
            start, stop = (int(edge, 16) for edge in line.split()[0].split("-"))
            if start <= row.ctypes.data < stop:
                print(line.split()[5])
    """
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True) == "/memfd:streamlib\n"


def test_an_abandoned_temporary_cache_touches_no_closed_descriptor(tmp_path):
    program = """
        import atexit, gc
        @atexit.register
        def save():
            for number in range(20):
                os.write(os.open(f"saved-{number}", os.O_RDWR | os.O_CREAT), b"weights")
            del globals()["kept"]
            gc.collect()
        def fails():
            yield from range(5)
            raise KeyError
        cached = ds.GeneratorDataset(lambda: range(10**6), "x", python_multiprocessing=False).cache()
        try:
            list(ds.zip((cached, ds.GeneratorDataset(fails, "y", python_multiprocessing=False))))
        except ds.PipelineError as error:
            kept = error
    """
    output_of(tmp_path, program)
    assert [path.read_text() for path in tmp_path.glob("saved-*")] == ["weights"] * 20


@pytest.mark.slow
def test_a_stall_warning_touches_no_descriptor_that_another_thread_has_closed(tmp_path):
    program = """
        import warnings
        ds.config.set_multiprocessing_timeout_interval(1)
        iterator = iter(ds.NumpySlicesDataset([1, 2]).map(lambda x: time.sleep(99), num_parallel_workers=2))
        files = []
        def close_and_save(*_):
            if not files:
                iterator.close()
                files.extend(os.open(f"saved-{number}", os.O_RDWR | os.O_CREAT) for number in range(30))
                [os.write(file, b"w" * 5000) for file in files]
        warnings.showwarning = close_and_save
        try:
            next(iterator)
        except RuntimeError:
            pass
    """
    output_of(tmp_path, program)
    assert [path.stat().st_size for path in tmp_path.glob("saved-*")] == [5000] * 30


def test_a_thread_that_reads_an_iterator_is_told_that_another_has_closed_it():
    rows = ds.NumpySlicesDataset({"x": np.zeros((64, 20_000))}).map(lambda x: x, num_parallel_workers=2).repeat()
    for turn in range(10):
        iterator = rows.create_tuple_iterator()
        with concurrent.futures.ThreadPoolExecutor(1) as threads:
            reading = threads.submit(sum, (1 for _ in iterator))
            time.sleep(0.003 * turn)
            iterator.close()
            with pytest.raises(RuntimeError, match="This iterator is closed"):
                reading.result()


def test_cached_and_kept_rows_can_be_read_in_an_atexit_handler(tmp_path):
    program = """
        import atexit
        atexit.register(lambda: print([int(x) for dataset in (cached, once) for x, in dataset]))
        ds.config.set_debug_mode(True)
        cached, once = ds.GeneratorDataset(lambda: range(2), "x").cache(), ds.GeneratorDataset(iter(range(2)), "x")
        list(cached), once.get_dataset_size()
    """
    assert output_of(tmp_path, program) == "[0, 1, 0, 1]"


def test_a_new_worker_finalises_none_of_its_parents_garbage(tmp_path):
    program = """
        import gc
        class Cycle:
            def __init__(self):
                self.me, self.iterator = self, iter(dataset)
            def __del__(self):
                print("finalised by", "the trainer" if os.getpid() == trainer else "a worker")
        def drop():  # just before the fork, so that the trainer has no time to collect it
            if held:
                held.clear()
                gc.set_threshold(gc.get_count()[0] + 200)
        trainer, dataset = os.getpid(), ds.NumpySlicesDataset([1, 2, 3]).map(abs)
        list(dataset)
        gc.collect()
        gc.set_threshold(10**9)
        held = [Cycle()]
        os.register_at_fork(before=drop, after_in_child=lambda: [[] for _ in range(9999)])
        assert sorted(int(x) for x, in dataset.map(lambda x: x * gc.isenabled())) == [1, 2, 3]
        gc.collect()
    """
    assert output_of(tmp_path, program) == "finalised by the trainer"


def test_a_fork_does_not_end_the_workers_that_another_thread_holds():
    own, ready, forked = threading.local(), threading.Event(), threading.Event()

    def read():
        own.iterator = iter(numbers(9999).map(abs, num_parallel_workers=1))
        next(own.iterator)
        ready.set()
        forked.wait()
        return sum(1 for _ in own.iterator)

    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        count = thread.submit(read)
        ready.wait()
        try:
            assert values(numbers(3).map(abs)) == [0, 1, 2]  # Python drops the other threads' locals in a child
        finally:
            forked.set()
        assert count.result() == 9998


@pytest.mark.slow
def test_a_forked_child_leaves_its_parents_cache_and_commands_alone(tmp_path):
    program = f"""{PIPED}
    ds.config.set_debug_mode(True)
    filling = iter(ds.NumpySlicesDataset(np.arange(9999)).map(lambda x: x).cache("folder"))
    running = iter(piped("yes '1 7' | head -n 9000000"))
    next(filling), next(running)
    __import__("warnings").filterwarnings("ignore", ".*multi-threaded")  # of the fork, from Python 3.12 on
    if os.fork() == 0:
        sys.exit()
    os.wait()
    print([each.status() for each in __import__("psutil").Process().children()].count("zombie"))
    print(len(list(filling)), [name[-5:] for name in os.listdir("folder")])
    """
    assert output_of(tmp_path, program) == "0\n9998 ['arrow']"


@pytest.mark.parametrize("then", [lambda dataset: dataset, lambda dataset: dataset.shuffle(5).batch(2)])
def test_the_one_worker_of_an_indexable_source_is_replaced(tmp_path, then):
    class Source:
        def __len__(self):
            return 300

        def __getitem__(self, index):
            if index == 150 and not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return index + np.random.random()

    ds.config.set_seed(1)
    with pytest.warns(ds.PipelineWarning, match="killed by SIGKILL.*replaced"):
        disturbed = values(then(ds.GeneratorDataset(Source(), "x")))
    assert disturbed == values(then(ds.GeneratorDataset(Source(), "x")))


FULL_DISK = """
    import resource, tempfile
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    os.environ["NUMBA_CACHE_DIR"] = tempfile.tempdir = os.getcwd()
    ds.config.set_debug_mode(True)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))
"""


@pytest.mark.slow
def test_kernels_run_uncached_when_numbas_cache_folder_is_full(tmp_path):
    (tmp_path / "part").write_text("1 7\n" * 300_000)  # enough for the kernels to be loaded
    program = f"""{FULL_DISK}
    from streamlib.slots import QueueDataset, Slot
    dataset = QueueDataset()
    dataset.init(batch_size=100_000, use_var=[Slot("x", "int64")])
    dataset.set_filelist(["part"])
    print(sum(1 for _ in dataset), "llvmlite" in sys.modules)
    """
    assert output_of(tmp_path, program) == "3 True"


def test_a_full_disk_under_a_one_shot_generator_is_an_error_that_names_the_folder(tmp_path):
    program = f"""{FULL_DISK}
    try:
        list(ds.GeneratorDataset((np.ones(99) for _ in range(99)), "x").repeat(2))
    except ds.PipelineError as error:
        print(error)
    """
    message = output_of(tmp_path, program)
    assert repr(str(tmp_path)) in message and "TMPDIR" in message and "GeneratorDataset" in message


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_too_few_descriptors_are_an_error_that_names_the_limit_and_leak_none(tmp_path, method):
    program = """
        import resource
        if __name__ == "__main__":
            ds.config.set_multiprocessing_start_method(sys.argv[1])
            plain = ds.NumpySlicesDataset(np.arange(4)).map(abs, num_parallel_workers=2)
            for dataset in [plain, plain.shuffle(2).cache().map(abs)][: 1 + (sys.argv[1] == "fork")]:
                list(plain.cache()), list(plain.shuffle(2))
                for limit in range(len(os.listdir("/proc/self/fd")) + 2, 99):
                    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, 999))
                    before, message = len(os.listdir("/proc/self/fd")), ""
                    try:
                        print(len(list(dataset.take(4))))
                        break
                    except ds.PipelineError as error:
                        message = str(error)
                    assert f"may open {limit} files" in message and "ulimit -n" in message, message
                    assert len(os.listdir("/proc/self/fd")) <= before + (dataset is not plain and 1), limit
                resource.setrlimit(resource.RLIMIT_NOFILE, (999, 999))
    """
    assert set(output_of(tmp_path, program, method).split()) == {"4"}
