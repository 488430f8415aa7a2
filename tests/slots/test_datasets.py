import os
import pickle
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from resuming import EPOCHS, check_resume
from support import exact, output_of, until_fault

import streamlib as ds
from streamlib.slots import DatasetFactory, InMemoryDataset, MultiSlotDataGenerator, QueueDataset, Ragged, Slot


class Numbers(MultiSlotDataGenerator):
    """Each number on a line becomes an instance."""

    def generate_sample(self, line):
        ids = [int(word) for word in line.split()]
        return lambda: ([("label", [n]), ("ids", [n] * (n % 3)), ("price", np.random.random(2))] for n in ids)


class Reversed(Numbers):
    batch_size_ = 3

    def generate_batch(self, samples):
        return lambda: reversed(samples)


def test_batches(slots, kind):
    dataset = slots.dataset(kind, slots.files(slots.text(range(3)), slots.text(range(3, 6))))
    first, last = dataset.create_dict_iterator(num_epochs=1, output_numpy=True)
    assert exact(first["label"]) == exact(np.array([[0], [1], [2], [3]]))
    assert exact(last["price"]) == exact(np.array([[4.5, -1], [5.5, -1]], np.float32))
    assert exact(first["ids"].values) == exact(np.array([1, 2, 3, 3, 4, 5]))
    assert exact(first["ids"].offsets) == exact(np.array([0, 0, 1, 3, 6]))
    assert first["ids"].values.flags.writeable and first["label"].flags.writeable
    assert (len(dataset), dataset.get_batch_size()) == (2, 4)
    assert dataset.output_shapes() == [[4, 1], [None], [4, 2]]
    assert dataset.output_types() == [np.int64, np.int64, np.float32]
    label, ids, _ = next(iter(dataset))
    assert type(label) is type(ids.values) is ds.Tensor


def test_the_older_spelling_with_paddles_variables(slots):
    dataset = DatasetFactory().create_dataset("InMemoryDataset")
    dataset.set_use_var([SimpleNamespace(name="a", dtype="paddle.int64", shape=(-1,))])
    dataset._set_use_var([SimpleNamespace(name="b", dtype="VarType.FP32", shape=(-1, 2, 2), lod_level=0)])
    dataset.set_batch_size(2)
    dataset.set_thread(2)
    dataset.set_pipe_command("cat")
    dataset.set_filelist(slots.files("1 7 4 1 2 3 4\n"))
    dataset.load_into_memory()
    assert slots.instances(dataset) == [(7, [[1, 2], [3, 4]])]
    assert type(DatasetFactory().create_dataset()) is QueueDataset


@pytest.mark.parametrize(
    ("call", "error", "phrase"),
    [
        (lambda d: d.init(fs_name="hdfs://x"), ValueError, "fs_name is not supported"),
        (lambda d: d.set_filelist(["s3://bucket/part-0"]), ValueError, "local files only"),
        (lambda d: d.set_hdfs_config("a", "b"), ValueError, "set_hdfs_config is not supported"),
        (lambda d: d.set_filelist(["afs:/a"]), ValueError, "local files only"),
        (lambda d: d.set_filelist("a.txt"), TypeError, "list of paths"),
        (lambda d: d.init(input_type=1), ValueError, "input_type is not supported"),
        (lambda d: d.set_date("20240101"), AttributeError, "set_date is not supported"),
        (lambda d: d.init(batchsize=2), TypeError, "'batchsize' is not a setting"),
        (lambda d: d.init(pipe_command=Numbers), TypeError, "an instance of"),
        (lambda d: d.init(use_var=[Slot("a", "int32")]), ValueError, "only supports dtype=float32 and dtype=int64"),
        (lambda d: d.init(use_var=[Slot("a", "int64")] * 2), ValueError, "would be named 'a'"),
        (list, RuntimeError, "no slots|holds no data"),
        (lambda d: d.output_shapes(), RuntimeError, "no slots|holds no data"),
        (lambda d: d.local_shuffle(), RuntimeError, "InMemoryDataset"),
    ],
)
def test_refusals(kind, call, error, phrase):
    with pytest.raises(error, match=phrase):
        call(kind())


def test_a_missing_file(slots, kind, tmp_path):
    with pytest.raises(ds.PipelineError, match=r"Failed to read file .*absent"):
        slots.batches(slots.dataset(kind, [tmp_path / "absent"]))


def test_no_instances(slots, kind):
    assert slots.batches(slots.dataset(kind, [])) == slots.batches(slots.dataset(kind, slots.files("\n"))) == []


def test_bad_lines_can_be_skipped(slots, kind):
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
    with pytest.warns(ds.PipelineWarning, match="line 4"):
        dataset = slots.dataset(kind, slots.files(slots.text(range(3)) + "1 x\n" + slots.text(range(3, 9))))
        assert [batch[0].ravel().tolist() for batch in slots.batches(dataset)] == [[0, 1, 2, 3], [4, 5, 6, 7], [8]]


def test_sparse_values_pass_through_steps_without_pickle(slots, kind, monkeypatch):
    monkeypatch.setattr(Ragged, "__reduce_ex__", lambda *_: 1 / 0)
    dataset = slots.dataset(kind, slots.files(slots.text(range(22))))
    wide = dataset.map(lambda ids: Ragged(np.outer(ids.values, [1, 2, 3]).astype(np.int8), ids.offsets), "ids", "wide")
    mixed = dataset.zip(wide.project("wide")).shuffle(3).repeat(2).filter(lambda ids: len(ids), "ids")
    found = slots.instances(mixed)
    assert sorted(row[:3] for row in found) == sorted(map(slots.instance, [*range(22)] * 2))
    assert all(row[3] == [[each, 2 * each, 3 * each] for each in row[1]] for row in found)


def test_ragged():
    ragged = Ragged([5, 6, 7], [0, 2, 2, 3])
    assert (len(ragged), ragged.lengths.tolist(), ragged[-1].tolist()) == (3, [2, 0, 1], [7])
    assert ragged.pad().tolist() == [[5, 6], [0, 0], [7, 0]]
    assert ragged.pad(1, -1, truncate=True).tolist() == [[5], [-1], [7]]
    assert pickle.loads(pickle.dumps(ragged)).tolist() == [[5, 6], [], [7]]
    assert {name for name in dir(ragged) if name[0] != "_"} == {"values", "offsets", "lengths", "pad", "tolist"}
    for wrong in (lambda: ragged.pad(1), lambda: ragged.pad(value=0.5), lambda: Ragged([1], [0, 2])):
        with pytest.raises(ValueError):
            wrong()
    with pytest.raises(TypeError, match="not one array"):
        np.asarray(ragged)


def test_a_generator_runs_in_the_workers_with_the_same_draws_for_any_number(slots, kind):
    ds.config.set_seed(3)
    paths = slots.files("".join(f"{n} {n + 1}\n \n" for n in range(0, 200, 2)), "200")
    found = [slots.instances(slots.dataset(kind, paths, pipe_command=Numbers(), thread_num=n)) for n in (1, 3)]
    assert found[0] == found[1] and [row[:2] for row in found[0]] == [([n], [n] * (n % 3)) for n in range(201)]


def test_a_worker_that_dies_in_a_generator_is_replaced(slots, kind, tmp_path):
    class Dying(Numbers):
        def generate_sample(self, line):
            if line.startswith("150 ") and not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                os._exit(1)
            return super().generate_sample(line)

    paths = slots.files("".join(f"{n} {n + 1}\n" for n in range(0, 300, 2)))
    with pytest.warns(ds.PipelineWarning, match="was replaced"):
        assert slots.labels(slots.dataset(kind, paths, pipe_command=Dying(), thread_num=2)) == list(range(300))


def test_generate_batch_gets_lists_that_span_lines(slots, kind):
    dataset = slots.dataset(kind, slots.files("0 1\n2 3 4 5\n6 7\n"), pipe_command=Reversed())
    assert slots.labels(dataset) == [2, 1, 0, 5, 4, 3, 7, 6]


@pytest.mark.parametrize(("line", "phrase"), [("x", "invalid literal"), (str(2**64), "slot 'label' holds")])
def test_a_generators_fault_names_file_and_line(slots, line, phrase):
    got, error = until_fault(slots.dataset(QueueDataset, slots.files(f"1 2 3 4\n{line}\n"), pipe_command=Numbers()))
    assert got == [[[1], [2], [3], [4]]] and "part-0', line 2" in str(error) and phrase in str(error)


class Comparable:
    """An iterator whose sparse values are pairs of arrays, which the checker can compare."""

    def __init__(self, dataset, arrays):
        self.inner, self.arrays = dataset.create_tuple_iterator(num_epochs=EPOCHS, output_numpy=True), arrays
        self.state_dict, self.load_state_dict = self.inner.state_dict, self.inner.load_state_dict

    def __next__(self):
        return self.arrays(next(self.inner))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.inner.close()


@pytest.mark.slow_except("cat", "memory")
@pytest.mark.filterwarnings("ignore:.*may keep state")
@pytest.mark.parametrize("case", ["cat", "cat -", "generator", "lists", "memory", "steps"])
def test_resume(slots, case, shrink):
    shrink(PIECE_BYTES=64)
    ds.config.set_seed(5)
    command = {"cat -": "cat -", "generator": Numbers(), "lists": Reversed()}.get(case, "cat")
    texts = [slots.text(range(11)), "", slots.text(range(11, 18))]
    paths = slots.files(*(texts if isinstance(command, str) else ["0 1 2 3 4 5\n \n6\n", "7 8\n" * 5]))

    def make(workers):
        kind = InMemoryDataset if case in ("memory", "steps") else QueueDataset
        dataset = slots.dataset(kind, paths, pipe_command=command, thread_num=workers)
        if kind is InMemoryDataset:
            dataset.local_shuffle()
        return Comparable(dataset.shuffle(3).repeat(2) if case == "steps" else dataset, slots.arrays)

    check_resume(make, every_step=True)


def test_a_generator_script_loads_no_numpy_and_small_data_no_numba(slots, tmp_path):
    program = f"""
        import subprocess
        from streamlib.slots import *
        script = "import sys, streamlib.slots as s; s.DataGenerator().set_batch(2); print('numpy' in sys.modules)"
        print(subprocess.check_output([sys.executable, "-c", script], text=True).strip())
        ds.config.set_debug_mode(True)
        dataset = InMemoryDataset()
        dataset.init(use_var=[Slot("x", "int64")])
        dataset.set_filelist([{str(slots.files("1 5")[0])!r}])
        dataset.load_into_memory()
        print(len(list(dataset)), "llvmlite" in sys.modules)
    """
    assert output_of(tmp_path, program) == "False\n1 False"


@pytest.mark.parametrize("package", [ds, ds.slots])
def test_every_public_name_loads_and_is_listed(package):
    names = {}
    exec(f"from {package.__name__} import *", names)
    assert set(package.__all__) == set(names) - {"__builtins__"}
    assert set(package.__all__) <= set(dir(package)) and set(ds.dtype.__all__) <= set(ds.__all__)


def test_the_example(tmp_path):
    script = Path(__file__).parents[2] / "docs/examples/criteo.py"
    lines = subprocess.check_output([sys.executable, script, tmp_path], text=True).splitlines()
    assert lines[0] == "loaded 600 instances" and len(lines) == 7
    assert lines[3].startswith("epoch 0: counts (88, 13), 88 ids")


@pytest.mark.parametrize("shape", [[-1, -1], [None, None], [1, -1]])
def test_only_a_sparse_slot_may_have_an_unknown_length(slots, shape):
    dataset = slots.dataset(QueueDataset, slots.files("2 5 6\n"), use_var=[Slot("x", "int64", shape, 1)])
    assert slots.instances(dataset) == [([5, 6],)]
    with pytest.raises((TypeError, ValueError), match="shape of slot 'x'"):
        Slot("x", "int64", shape)
