import os
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
from support import eventually, output_of

from streamlib import workers
from streamlib.workers import Job, Options, Pending, Pool, wait


class Counting:
    """Answers [count, seconds] with 0 to count - 1; for ever if the count is -1."""

    def start(self):
        pass

    def close(self):
        pass

    def serve(self, request, checkpoint, tries):
        count, seconds = request
        time.sleep(seconds)
        if count is None:
            raise KeyError("no count")
        number = checkpoint or 0
        while number != count:
            workers.note(f"number {number}")
            yield number + 1, [number, os.getpid()]
            number += 1


def results(pool, requests):
    for item in pool.results(pool.queue(map(Job, requests))):
        if isinstance(item, Pending):
            wait(item)
        else:
            yield item[1]


@pytest.fixture
def pool():
    notices = []
    pool = Pool("counting", Counting(), 3, Options("fork", 4, 60, notices.append))
    pool.notices = notices
    yield pool
    pool.close()


def test_results_keep_the_order_of_the_jobs_however_long_each_takes(pool):
    got = list(results(pool, [[3, 0.05], [1, 0], [40, 0.01], [0, 0], [2, 0]]))
    assert [number for number, _ in got] == [0, 1, 2, 0, *range(40), 0, 1]
    assert len({pid for _, pid in got}) == 3


def test_an_error_comes_after_the_results_before_it_and_the_pool_goes_on(pool):
    stream = results(pool, [[2, 0.05], [None, 0], [5, 0]])
    assert [next(stream)[0] for _ in range(2)] == [0, 1]
    with pytest.raises(KeyError, match="no count"):
        next(stream)
    assert len(list(results(pool, [[4, 0]]))) == 4


def test_endless_jobs_can_be_abandoned(pool):
    stream = results(pool, [[-1, 0]] * 6)
    next(stream)
    stream.close()
    assert len(list(results(pool, [[2, 0]] * 9))) == 18


def test_a_wait_that_begins_after_another_thread_has_closed_the_pool_ends_at_once(pool):
    stream = pool.results(pool.queue(map(Job, [[1, 600]])))
    pending = next(stream)
    pool.close()
    wait(pending)
    assert not pool.notices
    with pytest.raises(workers.WorkerError, match="have been ended"):
        next(stream)


@pytest.mark.parametrize("fails", [False, True])
def test_no_result_is_lost_that_was_wrongly_expected_to_be_the_last(fails):
    class Guessing(Counting):
        def serve(self, request, checkpoint, tries):
            yield from (workers.Last(1, "a"), (2, "b"), workers.Last(3, "c"), workers.Last(4, "d"))
            if fails:
                raise KeyError("late")

    with closing(Pool("guessing", Guessing(), 1, Options("fork", 4, 60, print))) as pool:
        stream = results(pool, [None])
        assert [next(stream) for _ in range(4)] == list("abcd")
        with pytest.raises(KeyError if fails else StopIteration):
            next(stream)


def test_a_long_job_goes_on_from_its_checkpoint_after_each_death(pool):
    got = []
    for number, pid in results(pool, [[1000, 0]]):
        got.append(number)
        if number % 100 == 50:
            os.kill(pid, 9)
    assert got == list(range(1000))
    assert len(pool.notices) == 10


def test_a_worker_that_waits_for_room_is_not_at_any_row(pool):
    stream = results(pool, [[-1, 0]])
    pid = next(stream)[1]
    (process,) = (worker.process for worker in pool._workers if worker.process.pid == pid)
    eventually(lambda: process.note() == "waiting")


def test_the_runtime_imports_nothing_from_the_rest_of_streamlib():
    folder = Path(workers.__file__).resolve().parents[1]
    program = "import sys, workers; assert 'streamlib' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", program], cwd=folder).returncode == 0


def test_a_worker_that_was_forked_while_another_thread_printed_can_print(tmp_path):
    program = """
        import io, threading

        class Held(io.FileIO):
            def write(self, data):
                if threading.current_thread().name == "printer":
                    printing.set()
                    forked.wait()
                return super().write(data)

        def print_meanwhile():
            printing.clear(), forked.clear()
            threading.Thread(target=print, kwargs={"flush": True}, name="printer").start()
            printing.wait()

        printing, forked = threading.Event(), threading.Event()
        sys.stdout = sys.__stdout__ = io.TextIOWrapper(io.BufferedWriter(Held(1, "w", closefd=False)))
        os.register_at_fork(before=print_meanwhile, after_in_parent=forked.set)
        list(ds.NumpySlicesDataset([7], "x").map(lambda x: print(x) or x, num_parallel_workers=1))
    """
    assert output_of(tmp_path, program) == "7"
