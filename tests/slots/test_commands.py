import contextlib
import shlex
import signal

import psutil
import pytest
from support import debug_mode, eventually, gone, started, until_fault

import streamlib as ds
from streamlib._base import row_order
from streamlib.slots import InMemoryDataset, QueueDataset, commands


def test_a_files_name_never_reaches_the_shell(slots, kind, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "a b'; touch made; $(touch made)"
    path.write_text(slots.text([1, 2, 3]))
    assert slots.labels(slots.dataset(kind, [path, path], pipe_command="echo note >&2; tail -n 2")) == [2, 3, 2, 3]
    assert not (tmp_path / "made").exists() and capfd.readouterr().err == "note\nnote\n"


def test_later_commands_run_to_their_end_while_the_first_is_silent(slots, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = slots.files("until [ -e done ]; do sleep 0.01; done; echo 1 0 0 2 0 0", "cat large; touch done")
    (tmp_path / "large").write_text(slots.text([1]).replace(" ", " " * 200) * 300)  # more than a pipe holds
    dataset = slots.dataset(QueueDataset, [first, second], pipe_command="sh", thread_num=2, batch_size=500)
    assert slots.labels(dataset) == [0] + [1] * 300


def test_a_command_waits_when_it_is_far_ahead(slots, monkeypatch):
    monkeypatch.setattr(commands, "AHEAD_BYTES", 1000)
    command = commands.Command("yes | head -c 900000", str(slots.files("")[0]))
    with contextlib.closing(command):
        command._spooler.join()
        assert command._spool.tell() < 1000 + row_order.PIECE_BYTES and command._process.poll() is None
        assert b"".join(command.pieces()) == b"y\n" * 450000


@pytest.mark.parametrize(
    ("command", "phrase"),
    [
        ("cat; printf '1 9 0 2 1 1'; seq 2000 >&2; echo why >&2; exit 3", "exited with status 3. Its stderr ends:"),
        ("(cat; exit 4) | cat", "exited with status 4"),
        ("cat; kill -9 $$", "was killed by signal 9"),
        ("cat; echo 1 x", "line 3 of pipe_command's output: slot 'label'"),
    ],
)
def test_a_failure_comes_after_the_whole_lines_before_it(slots, command, phrase):
    paths = slots.files(slots.text([1, 2]), slots.text([3]))
    got, error = until_fault(slots.dataset(QueueDataset, paths, pipe_command=command, batch_size=1))
    assert got == [[[1]], [[2]]] and phrase in str(error) and str(paths[0]) in str(error)
    assert len(str(error)) < 3000 and str(error).endswith("why") == ("why" in command)


def test_a_file_that_cannot_be_opened_comes_after_the_files_before_it(slots, tmp_path):
    paths = [*slots.files(slots.text([1])), tmp_path]
    got, error = until_fault(slots.dataset(QueueDataset, paths, pipe_command="sort", batch_size=1, thread_num=2))
    assert got == [[[1]]] and "Is a directory" in str(error)


def test_head_may_end_a_pipeline_early(slots):
    dataset = slots.dataset(InMemoryDataset, slots.files(""), pipe_command="yes 1 7 0 2 0 0 | head -n 2")
    assert slots.labels(dataset) == [7, 7]


def test_getters_run_the_command_once_between_them(slots, tmp_path):
    command = f"echo >> {shlex.quote(str(tmp_path / 'runs'))}; cat"
    dataset = slots.dataset(QueueDataset, slots.files(slots.text(range(5))), pipe_command=command)
    assert len(dataset) == dataset.get_dataset_size() == 2
    assert len(dataset.output_shapes()) == len(dataset.output_types()) == len(dataset.get_col_names())
    assert (tmp_path / "runs").read_text() == "\n"


def test_a_command_that_writes_other_lines_cannot_be_resumed(slots):
    dataset = slots.dataset(QueueDataset, slots.files(""), pipe_command="yes 1 $$ 0 2 0 0 | head -n 9")
    with dataset.create_tuple_iterator(num_epochs=1) as iterator:
        next(iterator)
        iterator.load_state_dict(iterator.state_dict())
        with pytest.raises(ds.PipelineError, match="has not written the same lines"):
            next(iterator)


ENDLESS = "sleep 100 & echo $! $$ >> pids; yes 1 7 0 2 0 0"


def noted(folder, count):
    eventually(lambda: (folder / "pids").exists() and len((folder / "pids").read_text().split()) >= count)
    found = []
    for pid in (folder / "pids").read_text().split():
        with contextlib.suppress(psutil.NoSuchProcess):
            found.append(psutil.Process(int(pid)))
    return found


@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize("ending", ["close", "take"])
def test_no_command_or_child_of_one_outlives_the_pipeline(slots, tmp_path, monkeypatch, shrink, debug, ending):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(commands, "AHEAD_BYTES", 1000)
    shrink(PIECE_BYTES=1000)
    dataset = slots.dataset(QueueDataset, slots.files("", ""), pipe_command=ENDLESS, thread_num=2)
    with debug_mode() if debug else contextlib.nullcontext():
        iterator = (dataset.take(2) if ending == "take" else dataset).create_tuple_iterator(num_epochs=1)
    next(iterator)
    processes = noted(tmp_path, 2)
    assert len(list(iterator)) == 1 if ending == "take" else iterator.close() is None
    eventually(lambda: all(map(gone, processes)))


@pytest.mark.slow
@pytest.mark.parametrize("debug", ["", "debug"])
def test_nor_a_trainer_that_is_killed(tmp_path, debug):
    program = """
        from streamlib.slots import QueueDataset, Slot
        ds.config.set_debug_mode(bool(sys.argv[1]))
        dataset = QueueDataset()
        dataset.init(use_var=[Slot("x", "int64")], pipe_command="sleep 100 & echo $! $$ >> pids; wait")
        dataset.set_filelist([__file__])
        list(dataset)
    """
    with started(tmp_path, program, debug) as trainer:
        processes = noted(tmp_path, 2)
        assert len(processes) == 2
        trainer.send_signal(signal.SIGKILL)
        eventually(lambda: all(map(gone, processes)))


def test_a_byte_order_mark_may_pass_through_a_command(slots, kind):
    paths = slots.files("\ufeff" + slots.text([1, 2]), "\ufeff" + slots.text([3]))
    assert slots.labels(slots.dataset(kind, paths, pipe_command="head -5")) == [1, 2, 3]
