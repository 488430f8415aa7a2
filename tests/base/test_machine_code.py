"""Kernels compile beside the program, reach its workers, and are kept for the next run."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from support import eventually, gone, output_of, started

import streamlib
from streamlib._base.machine_code import load_kernels

PACKAGE = Path(streamlib.__file__).parent

# Each compiler notes its number, and waits for as long as a file holds it back.
TOY = """
import os, time
from numba.extending import overload
from streamlib._base.compiling import kernel

SCALE = 3
print(os.getpid(), file=open("compilers", "a"), flush=True)

def wait(name):
    print(name, file=open("compiled", "a"), flush=True)
    while os.path.exists(f"hold {name}"):
        time.sleep(0.01)

def first(): ...
def second(): ...

@overload(first)
def _first():
    wait("triple")
    return lambda: None

@overload(second)
def _second():
    wait("last")
    return lambda: None

@kernel("int64(int64)")
def triple(value):
    first()
    return SCALE * value

@kernel("float64(float64[:], boolean)", "float64(uint8[:], boolean)")
def last(values, negated):
    second()
    if len(values) == 0:
        raise ValueError
    return -1.0 * values[-1] if negated else 1.0 * values[-1]
"""

LOAD = """
        from streamlib._base.machine_code import load_kernels"""
WAITING = f"""{LOAD}
        print(load_kernels("toy", wait=True).triple(5), "numba" in sys.modules)
"""


@pytest.fixture
def toy(tmp_path, monkeypatch):
    (tmp_path / "toy.py").write_text(TOY)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.delenv("STREAMLIB_WAIT_FOR_KERNELS", raising=False)
    return tmp_path


def lines(path):
    return path.read_text().split() if path.exists() else []


def test_a_kernel_refuses_arrays_that_it_would_misread():
    kernels = load_kernels("streamlib._sources.tfrecord.kernels", wait=True)
    data, edges = np.zeros(32, np.uint8), np.ones(4, np.int64)
    assert (kernels.scan(data, 100, edges), edges.tolist()) == (0, [0, 1, 1, 1])
    read_only = np.frombuffer(bytes(32), np.int64)
    for wrong in edges.astype(np.int32), edges.astype(">i8"), edges[::2], edges[None], read_only, [0]:
        with pytest.raises(TypeError, match="Argument 2 of the kernel scan"):
            kernels.scan(data, 100, wrong)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "writable"), [("fork", False), ("spawn", True)])
def test_workers_change_over_in_mid_epoch_after_one_compilation(toy, monkeypatch, method, writable):
    (toy / "hold triple").touch()
    (toy / "cache").touch()  # a file stands where the folder would be, which leaves the temporary one
    if not writable:
        monkeypatch.setenv("TMPDIR", str(toy / "cache"))
    program = f"""{LOAD}

        def tripled(x):
            time.sleep(0.01)
            kernels = load_kernels("toy")
            return (kernels.triple(x) if kernels else 3 * x), bool(kernels), os.getpid()

        if __name__ == "__main__":
            ds.config.set_multiprocessing_start_method({method!r})
            assert load_kernels("toy") is None
            data = ds.NumpySlicesDataset({{"x": np.arange(10**6)}}, shuffle=False)
            data = data.map(tripled, "x", ["x", "compiled", "worker"], num_parallel_workers=2)
            seen = set()
            for row, (x, compiled, worker) in enumerate(data.create_tuple_iterator(num_epochs=1, output_numpy=True)):
                assert x == 3 * row
                if len(seen) == 2 and os.path.exists("hold triple"):
                    os.remove("hold triple")
                seen.add((int(worker), bool(compiled)))
                if len(seen) == 4:
                    break
            print(len(seen))
    """
    assert output_of(toy, program) == "4"
    assert len(lines(toy / "compilers")) == 1


@pytest.mark.slow
def test_a_short_run_leaves_no_compiler_and_the_next_goes_on_from_its_last_kernel(toy):
    (toy / "hold last").touch()
    program = f"""{LOAD}
        assert load_kernels("toy") is None
        sys.stdin.readline()
    """
    for run, killed in enumerate([False, True], 1):
        with started(toy, program) as process:
            eventually(lambda: lines(toy / "compiled").count("last") == run, 100)  # noqa: B023
            eventually(lambda: any(path.stat().st_size for path in toy.glob("cache/streamlib/toy-*")))
            compiler = psutil.Process(int(lines(toy / "compilers")[-1]))
            if killed:
                process.kill()
                eventually(lambda: gone(compiler))  # noqa: B023
            else:
                assert process.communicate("\n", timeout=100) == ("", "")
                assert not compiler.is_running()
    (toy / "hold last").unlink()
    program = f"""{LOAD}
        kernels = load_kernels("toy", wait=True)
        print(kernels.SCALE, kernels.last(np.arange(6.0)[::2], True), kernels.last(np.arange(6, dtype="u1"), False))
        try:
            kernels.last(np.zeros(0), False)
        except RuntimeError as error:
            print(error)
    """
    assert output_of(toy, program) == "3 -4.0 5.0\nThe kernel last raised an exception."
    assert lines(toy / "compiled").count("triple") == 1


@pytest.mark.slow
def test_ranks_compile_once_and_again_only_after_damage_or_for_another_processor(toy, monkeypatch):
    (toy / "rank.py").write_text("import sys\nif True:" + WAITING)
    ranks = [subprocess.Popen([sys.executable, "rank.py"], cwd=toy, stdout=subprocess.PIPE) for _ in range(3)]
    assert [rank.communicate()[0] for rank in ranks] == [b"15 False\n"] * 3
    assert len(lines(toy / "compilers")) == 1

    (stored,) = (path for path in toy.glob("cache/streamlib/toy-*") if path.suffix != ".lock")
    damaged = bytearray(stored.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    stored.write_bytes(damaged)
    for processor, compilers in (None, 2), ("generic", 3), (None, 3):
        with monkeypatch.context() as patch:
            if processor:
                patch.setenv("NUMBA_CPU_NAME", processor)
            assert output_of(toy, WAITING) == "15 False"
        assert len(lines(toy / "compilers")) == compilers


@pytest.mark.slow
def test_a_fork_while_a_thread_is_inside_llvm_does_not_hang(toy):
    program = f"""{LOAD}
        import threading, warnings
        from llvmlite.binding import ffi

        warnings.simplefilter("ignore", DeprecationWarning)
        inside = threading.Event()
        threading.Thread(target=lambda: (ffi.lib._lock.__enter__(), inside.set(), time.sleep(100)), daemon=True).start()
        inside.wait()
        if not os.fork():
            print(load_kernels("toy"))
        else:
            os.wait()
        os._exit(0)
    """
    assert output_of(toy, program) == "None"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trouble", "reason"),
    [
        ("open('toy.py', 'w').write('raise OSError(\"no luck\")')", "OSError: no luck"),
        ("open('numba.py', 'w').write('raise ImportError(\"needs an older NumPy\")')", "needs an older NumPy"),
        ("sys.frozen = True", "no Python interpreter"),
        ("sys.executable = None", "no Python interpreter"),
    ],
)
def test_a_failed_compiler_warns_unasked_and_is_an_error_for_one_who_waits(toy, trouble, reason):
    program = f"""{LOAD}
        import warnings

        {trouble}
        with warnings.catch_warnings(record=True) as found:
            load_kernels("toy")
            while not found:
                time.sleep(0.01)
            print(load_kernels("toy"), [({reason!r} in str(each.message), each.category.__name__) for each in found])
        try:
            load_kernels("toy", wait=True)
        except ds.PipelineError as error:
            print({reason!r} in str(error))
    """
    assert output_of(toy, program) == "None [(True, 'PipelineWarning')]\nTrue"


@pytest.mark.slow
def test_the_compiler_minds_neither_a_backport_beside_streamlib_nor_warnings_as_errors(toy, monkeypatch):
    shutil.copytree(PACKAGE, toy / "site" / "streamlib", ignore=shutil.ignore_patterns("__pycache__"))
    (toy / "site" / "dataclasses.py").write_text("raise ImportError('this is for an older Python')")
    (toy / "toy.py").write_text(TOY + "import warnings; warnings.warn('going away', DeprecationWarning)")
    monkeypatch.setenv("PYTHONWARNINGS", "error::DeprecationWarning")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    program = (
        "import os, sys\nsys.path.insert(sys.path.index(os.path.dirname(os.__file__)) + 1, os.path.abspath('site'))"
    )
    found = subprocess.run([sys.executable, "-c", f"{program}\nif True:{WAITING}"], cwd=toy, capture_output=True)
    assert (found.stdout, found.stderr) == (b"15 False\n", b"")


@pytest.mark.slow
def test_a_zipped_install_does_not_take_the_code_of_other_source(toy, monkeypatch):
    program = """
        from streamlib._base.machine_code import _file_name
        print(".zip" in ds.__file__, _file_name("streamlib._sources.csv.kernels"))
    """
    _, unzipped = output_of(toy, program).split()
    shutil.copytree(PACKAGE, toy / "site" / "streamlib", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setenv("PYTHONPATH", shutil.make_archive(toy / "old", "zip", toy / "site"))
    assert output_of(toy, program) == f"True {unzipped}"
    with open(toy / "site" / "streamlib" / "_data" / "digits.py", "a") as file:
        file.write("PADDING = 1\n")
    monkeypatch.setenv("PYTHONPATH", shutil.make_archive(toy / "new", "zip", toy / "site"))
    assert output_of(toy, program) != f"True {unzipped}"


def test_a_zipped_install_compiles_the_same_kernels(toy, monkeypatch):
    program = """
        from streamlib._base import machine_code
        machine_code.load_kernels = lambda module, wait: print(module)
        ds.compile_kernels()
        print(".zip" in ds.__file__)
    """
    *modules, _ = output_of(toy, program).split()
    shutil.copytree(PACKAGE, toy / "site" / "streamlib", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setenv("PYTHONPATH", shutil.make_archive(toy / "all", "zip", toy / "site"))
    assert output_of(toy, program).split() == [*modules, "True"]
    assert "streamlib._sources.csv.kernels" in modules


def test_nothing_is_compiled_when_numba_is_turned_off(toy, monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    assert load_kernels("toy", wait=True) is None
    assert os.listdir(toy) == ["toy.py"]
