"""Workers that die, parents that die, signals, and other processes and threads nearby."""

import concurrent.futures
import linecache
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading
import time
import warnings
import zipfile
from pathlib import Path

import multiprocess
import numpy as np
import psutil
import pytest
from support import (
    children,
    debug_mode,
    eventually,
    exact,
    gone,
    held,
    numbers,
    output_of,
    rows,
    started,
    until_fault,
    values,
)

import streamlib as ds


def noise(x):
    return np.random.random(30_000) + x


def test_a_killed_worker_is_replaced_with_one_warning_and_the_same_bytes():
    ds.config.set_seed(3)
    dataset = numbers(600).map(noise, num_parallel_workers=2).batch(4)
    with debug_mode():
        expected = exact(rows(dataset))
    chance = random.Random(0)
    for _ in range(5):
        got, moment = [], chance.randrange(1, 60)
        with pytest.warns(ds.PipelineWarning, match="killed by SIGKILL.*replaced") as caught:
            for row in dataset.create_tuple_iterator(num_epochs=1, output_numpy=True):
                got.append(exact(row))
                if len(got) == moment:
                    chance.choice(children()).kill()
        assert got == expected
        assert [each.category for each in caught].count(ds.PipelineWarning) == 1


@pytest.mark.filterwarnings("ignore::streamlib.PipelineWarning")
def test_a_worker_that_dies_in_the_middle_of_a_frame_loses_nothing(tmp_path):
    def die_while_sending(x):
        from streamlib.workers.ring import RingWriter

        if x == 40 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            RingWriter._signal = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)  # written, but never published
        return x

    assert values(numbers(500).map(die_while_sending)) == list(range(500))
    assert (tmp_path / "died").exists()


@pytest.mark.slow
def test_a_short_soak_of_kills_and_stops():
    soak = Path(__file__).parents[2] / "tools" / "soak.py"
    done = subprocess.run([sys.executable, soak, "--seconds", "0", "--kills", "20"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert "equal to debug mode" in done.stdout


@pytest.mark.filterwarnings("ignore::streamlib.PipelineWarning")
@pytest.mark.slow_except("2-3-0", "1-1-0")
@pytest.mark.parametrize(("workers", "tries", "pause"), [(2, 3, 0), (1, 1, 0), (2, 3, 0.25)])
def test_a_row_that_always_kills_its_worker_is_an_error(tmp_path, workers, tries, pause):
    def crash(x):
        if x == 639 and (tmp_path / "tries").exists():
            time.sleep(pause)  # the second try ends early, so its rest is another job
        if x == 700:
            with open(tmp_path / "tries", "a") as file:
                file.write("x")
            os.kill(os.getpid(), signal.SIGKILL)
        return x

    got, error = until_fault(numbers(2000).map(crash, num_parallel_workers=workers))
    assert len((tmp_path / "tries").read_text()) == tries
    assert "map(crash)" in str(error) and "SIGKILL" in str(error)
    assert got == list(range(len(got)))
    if workers == 1:
        assert "may have kept state" in str(error) and " row" in str(error)
    else:
        assert "row 700." in str(error) and len(got) == 700


def test_a_generator_that_exits_is_not_the_end_of_the_data():
    def generate():
        yield from range(5)
        os._exit(0)

    got, error = until_fault(ds.GeneratorDataset(generate, "x").map(lambda x: x))
    assert got == list(range(5))
    assert "GeneratorDataset(generate)" in str(error) and "exited with status 0" in str(error)


@pytest.mark.slow_except("blocked")
@pytest.mark.parametrize("state", ["idle", "blocked", "stuck"])
def test_everything_ends_with_a_killed_parent(tmp_path, state):
    program = """
        import itertools, re, subprocess
        def work(x):
            if sys.argv[1] == "stuck" and x[0] == 60:
                subprocess.Popen(["sleep", "100"])
                print("ready")
                re.match("(a+)+$", "a" * 99 + "!")  # holds the GIL
            return x
        source = ds.GeneratorDataset(lambda: (np.full(100_000, n) for n in itertools.count()), "x")
        iterator = source.map(work).shuffle(2).map(abs).create_tuple_iterator()
        for row in itertools.islice(iterator, {"idle": 0, "blocked": 1, "stuck": None}[sys.argv[1]]):
            pass
        print("ready")
        time.sleep(100)
    """
    with started(tmp_path, program, state) as process:
        assert process.stdout.readline() == "ready\n"
        eventually(lambda: len(psutil.Process(process.pid).children(recursive=True)) >= 4)
        family = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        eventually(lambda: all(map(gone, family)))
        assert process.stderr.read() == ""


SLOW = """
    def slow(x):
        time.sleep(0.01)
        return x
    dataset = ds.NumpySlicesDataset(np.arange(200), shuffle=False).map(slow).filter(lambda x: True).batch(2)
"""


def test_ctrl_c_gives_one_traceback(tmp_path):
    with started(tmp_path, SLOW + "    for row in dataset.repeat(): print('row')") as process:
        process.stdout.readline()
        family = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)
        assert process.communicate(timeout=30)[1].count("Traceback") == 1
        eventually(lambda: all(map(gone, family)))


@pytest.mark.slow
def test_after_a_caught_ctrl_c_the_same_iterator_and_a_new_loop_both_work():
    dataset = numbers(200).map(lambda x: time.sleep(0.005) or x).filter(lambda x: True).batch(2)
    iterator = dataset.create_tuple_iterator(num_epochs=1)
    timer = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))
    workers = children()
    for worker in workers:
        worker.suspend()  # so that the interrupt comes inside next()
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        next(iterator)
    eventually(lambda: all(map(gone, workers)))
    assert [row[0].tolist() for row in iterator] == values(dataset) == np.arange(200).reshape(-1, 2).tolist()


@pytest.mark.slow
def test_sigterm_to_every_process_lets_the_trainer_finish_its_steps(tmp_path):
    program = """
    told = []
    signal.signal(signal.SIGTERM, lambda *_: told.append(print("handler")))
    iterator = dataset.repeat().create_tuple_iterator()
    while not told:
        print(next(iterator) and "row")
    print(sum(1 for _ in zip(range(60), iterator)), "more")
    """
    with started(tmp_path, SLOW + program) as process:
        process.stdout.readline()
        for each in psutil.Process(process.pid).children(recursive=True):
            each.terminate()
        os.killpg(process.pid, signal.SIGTERM)
        out, err = process.communicate(timeout=60)
    assert (out.count("handler"), out.splitlines()[-1], err) == (1, "60 more", "")


@pytest.mark.parametrize("count", [10, pytest.param(500, marks=pytest.mark.slow)])
def test_abandoned_iterators_leave_nothing_behind(count):
    plain = numbers(10_000).map(lambda x: np.full(10_000, x)).batch(2)
    nested = ds.GeneratorDataset(lambda: range(10_000), "x").map(abs).shuffle(4)
    kept = [next(iter(plain))]
    before = held()
    for number in range(count):
        kept.append(next(iter(nested if number % 20 == 0 else plain)))
    with pytest.raises(KeyError):
        for _ in nested:
            raise KeyError
    assert (held() - before, children()) == (set(), [])


def test_exit_with_an_open_iterator_is_quiet(tmp_path):
    program = """
        def rows():
            yield 1
            time.sleep(1000)
        stuck = ds.GeneratorDataset(rows, "x").map(abs).create_dict_iterator()
        mapped = ds.NumpySlicesDataset([1, 2]).map(lambda x: x if x == 1 else time.sleep(1000)).create_dict_iterator()
        print(next(stuck)["x"])
    """
    assert output_of(tmp_path, program) == "1"


def test_a_generators_cleanup_runs_when_the_loop_is_left(tmp_path):
    def generate():
        try:
            yield from range(10**9)
        finally:
            (tmp_path / "cleaned").touch()

    dataset = ds.GeneratorDataset(generate, "x")
    with dataset.take(3).create_tuple_iterator() as iterator:
        assert len(list(iterator)) == 3
        assert (tmp_path / "cleaned").exists()
    (tmp_path / "cleaned").unlink()
    with debug_mode():
        next(iter(dataset))
    assert (tmp_path / "cleaned").exists()


def test_iterators_live_side_by_side_and_outlive_the_thread_that_made_them():
    dataset = numbers(300).map(lambda x: x + 1)
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        iterators = list(threads.map(lambda _: iter(dataset), range(4)))
    iterators.pop().close()
    assert [[int(x) for (x,) in group] for group in zip(*iterators, strict=True)] == [[n + 1] * 3 for n in range(300)]


def test_threads_may_share_an_iterator():
    iterator = numbers(5000).map(abs).repeat().create_tuple_iterator()
    with iterator, concurrent.futures.ThreadPoolExecutor(4) as threads:
        assert sorted(threads.map(lambda _: int(next(iterator)[0]), range(5000))) == list(range(5000))


def test_a_forked_child_neither_uses_nor_ends_its_parents_iterator(tmp_path):
    program = """
        iterator = iter(ds.NumpySlicesDataset(np.arange(500), shuffle=False).map(abs, num_parallel_workers=1))
        if os.fork() == 0:
            try:
                next(iterator)
            except RuntimeError as error:
                print(error)
            sys.exit()
        os.wait()
        print(len(list(iterator)))
    """
    assert output_of(tmp_path, program).splitlines() == [
        "This iterator belongs to the process that created it. Create another in this one.",
        "500",
    ]


def through_a_pool(x):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        return sum(pool.map(abs, [-int(x), 1]))


@pytest.mark.parametrize("library", [multiprocessing, multiprocess])
def test_a_daemonic_process_may_iterate_and_a_map_may_start_a_pool(library):
    context = library.get_context("fork")
    answer = context.SimpleQueue()

    def child():
        child.left_open = iter(numbers(3).map(abs))
        answer.put(values(numbers(8).map(through_a_pool)))

    process = context.Process(target=child, daemon=True)
    process.start()
    assert answer.get() == list(range(1, 9))
    process.join()
    assert process.exitcode == 0


def test_programs_that_user_code_starts_can_be_terminated():
    def terminated(_):
        program = subprocess.Popen(["sleep", "100"])
        program.terminate()
        return program.wait()

    assert values(numbers(2).map(terminated)) == [-signal.SIGTERM] * 2


def test_a_map_may_iterate_another_dataset():
    assert values(numbers(5).map(lambda x: sum(values(numbers(int(x) + 1).map(abs))))) == [0, 1, 3, 6, 10]


@pytest.mark.slow
def test_native_thread_pools_of_the_parent_neither_hang_nor_multiply(tmp_path):
    program = """
        import cv2, importlib.util, pyarrow as pa, pyarrow.compute as pc
        torch = importlib.util.find_spec("torch") and __import__("torch")
        def busy(x):
            cv2.GaussianBlur(np.ones((900, 900, 3), np.uint8), (9, 9), 2)
            np.ones((400, 400)) @ np.ones((400, 400))
            pa.table({"a": np.arange(100_000) % 7}).group_by("a").aggregate([])
            if torch:
                (torch.ones(400, 400) @ torch.ones(400, 400)).exp().sum()
            blas = max(pool["num_threads"] for pool in __import__("threadpoolctl").threadpool_info())
            return max(blas, cv2.getNumThreads(), pa.cpu_count(), torch.get_num_threads() if torch else 1)
        before = busy(0)
        print({int(x) for x, in ds.NumpySlicesDataset(np.arange(6)).map(busy)}, busy(0) == before)
    """
    assert output_of(tmp_path, program) == "{1} True"


@pytest.mark.slow
@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_scripts_own_functions_and_classes_reach_spawned_workers(tmp_path, method):
    program = """
        import dataclasses, enum, threading
        class Colour(enum.Enum):
            RED = 2
        @dataclasses.dataclass
        class Scaled:
            value: float
            colour: Colour
        def helper(x):
            return Scaled(float(x * Colour.RED.value + np.random.random()), Colour.RED)
        if __name__ == "__main__":
            ds.config.set_seed(1)
            dataset = ds.GeneratorDataset(lambda: range(99), "x").map(lambda x: helper(x)).shuffle(9)
            forked = list(dataset.create_tuple_iterator())
            ds.config.set_multiprocessing_start_method(sys.argv[1])
            print(list(dataset.create_tuple_iterator()) == forked, type(forked[0][0]).__name__)
            lock = threading.Lock()
            def locked(x):
                with lock:
                    return x
            try:
                list(dataset.map(locked).batch(2))
            except ds.PipelineError as error:
                print(str(error).split(":")[0])
    """
    assert output_of(tmp_path, program, method).splitlines() == [
        "True Scaled",
        f"map(locked) cannot be sent to a worker under the '{method}' start method",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_missing_main_guard_is_named(tmp_path, method):
    program = """
        ds.config.set_multiprocessing_start_method(sys.argv[1])
        list(ds.NumpySlicesDataset(np.arange(100_000)).map(abs))
    """
    with started(tmp_path, program, method) as process:
        last_line = process.communicate(timeout=60)[1].splitlines()[-1]
    assert "PipelineError" in last_line and 'if __name__ == "__main__":' in last_line


@pytest.mark.slow_except("zip")
@pytest.mark.parametrize("kind", ["file", "npz", "zip"])
def test_workers_do_not_share_the_offset_of_a_file_opened_in_the_constructor(tmp_path, kind):
    data = np.arange(400 * 3000, dtype=np.int32).reshape(400, -1)
    data.tofile(tmp_path / "file")
    np.savez(tmp_path / "npz.npz", *data)

    class Source:
        file = open(tmp_path / ("file" if kind == "file" else "npz.npz"), "rb")  # noqa: SIM115
        archive = {"file": lambda _: None, "npz": np.load, "zip": zipfile.ZipFile}[kind](file)

        def __len__(self):
            return len(data)

        def __getitem__(self, index):
            if kind == "file":
                self.file.seek(index * 12_000)
                time.sleep(0.0001)
                return np.frombuffer(self.file.read(12_000), np.int32)
            return self.archive[f"arr_{index}"] if kind == "npz" else np.load(self.archive.open(f"arr_{index}.npy"))

    with Source.file:
        assert values(ds.GeneratorDataset(Source(), "x", shuffle=False, num_parallel_workers=4)) == data.tolist()


class ThreeArguments(Exception):
    def __init__(self, a, b, c):
        super().__init__(f"{a}-{b}-{c}")


class Unpicklable(Exception):
    def __init__(self):
        super().__init__("holds a lock")
        self.lock = threading.Lock()


def throw(error):
    raise error


MISDEEDS = {
    "three arguments": (lambda: throw(ThreeArguments(1, 2, 3)), ThreeArguments, "1-2-3"),
    "unpicklable": (lambda: throw(Unpicklable()), Unpicklable, "holds a lock"),
    "StopIteration": (lambda: next(iter(())), StopIteration, "StopIteration"),
    "exit": (lambda: sys.exit(0), SystemExit, "SystemExit"),
    "unsendable": (threading.Lock, Exception, "cannot be sent"),
    "None": (lambda: None, Exception, "None"),
}


@pytest.mark.slow_except("StopIteration-map-False", "None-generator-True")
@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize("where", ["map", "indexable", "generator"])
@pytest.mark.parametrize("misdeed", MISDEEDS)
def test_whatever_user_code_does_at_a_row_the_rows_before_arrive_and_then_an_error(misdeed, where, debug):
    act, cause, phrase = MISDEEDS[misdeed]

    class Source:
        def __len__(self):
            return 99

        def __getitem__(self, index):
            return act() if index == 7 else index

    def generate():
        for index in range(99):
            yield Source()[index]

    ds.config.set_debug_mode(debug)
    dataset = {
        "map": numbers(99).map(Source().__getitem__),
        "indexable": ds.GeneratorDataset(Source(), "x", shuffle=False, num_parallel_workers=2),
        "generator": ds.GeneratorDataset(generate, "x"),
    }[where]
    got, error = until_fault(dataset.filter(lambda x: True))
    assert got == list(range(7))
    assert "failed at row 7" in str(error) and phrase in str(error)
    assert isinstance(error.__cause__, RuntimeError if (misdeed, where) == ("StopIteration", "generator") else cause)


@pytest.mark.slow_except("<lambda>0")
@pytest.mark.parametrize("then", [lambda dataset: dataset, lambda dataset: dataset.shuffle(2)])
def test_a_hang_in_user_code_gets_a_warning_with_the_step_and_the_stack(tmp_path, then):
    def wait_for_the_warning(x):
        while not (tmp_path / "warned").exists():
            time.sleep(0.01)
        return x

    messages = []
    warnings.simplefilter("ignore")  # pytest puts this back, and `showwarning` too
    warnings.simplefilter("always", ds.PipelineWarning)
    warnings.showwarning = lambda text, *_: (messages.append(str(text)), (tmp_path / "warned").touch())
    ds.config.set_multiprocessing_timeout_interval(1)
    assert values(then(numbers(1).map(wait_for_the_warning))) == [0]
    assert any("map(wait_for_the_warning), row 0" in text and "in wait_for_the_warning" in text for text in messages)


def test_ctrl_c_between_any_two_lines_of_next_loses_no_row():
    def interrupt(frame, event, _):
        if (
            frame.f_code.co_name not in ("__next__", "_advance", "_end_epoch")
            or frame.f_globals["__name__"] != "streamlib.iterator"
        ):
            return None
        text = linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip()
        unwinding = text.startswith(("except", "raise", "finally"))  # Python looks for no signals there
        if event == "line" and not unwinding and next(lines) == moment:
            raise KeyboardInterrupt
        return interrupt

    def received():
        iterator, got = numbers(3).map(abs).create_tuple_iterator(), []
        while len(got) < 8:
            sys.settrace(interrupt)
            try:
                got.append(next(iterator, [None])[0])
            except KeyboardInterrupt:
                pass
            finally:
                sys.settrace(None)
        return got

    ds.config.set_debug_mode(True)
    with concurrent.futures.ThreadPoolExecutor(1) as thread:  # a tracer that raises upsets its thread's exception state
        for moment in range(150):  # noqa: B007
            lines = iter(range(10**6))
            assert thread.submit(received).result() == [0, 1, 2, None] * 2
