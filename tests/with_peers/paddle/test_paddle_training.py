"""`to_paddle()` under the real Paddle, with Paddle's own DataLoader as the oracle."""

import json

import numpy as np
import paddle
import pytest
from manual_sections import run_section
from support import numbers, started

import streamlib as ds
from streamlib.slots import InMemoryDataset, QueueDataset, Slot

FEATURES = np.random.default_rng(0).normal(size=(64, 4)).astype(np.float32)
TARGETS = FEATURES @ np.float32([[1], [-2], [3], [0.5]])


class Points(paddle.io.Dataset):
    def __getitem__(self, index):
        return FEATURES[index], TARGETS[index]

    def __len__(self):
        return len(FEATURES)


class Reader(paddle.io.IterableDataset):
    """As PaddleRec's readers are: a list of arrays for each row, and no length."""

    def __iter__(self):
        return map(list, zip(FEATURES, TARGETS, strict=True))


def ours(source):
    return ds.GeneratorDataset(source, ["x", "y"], shuffle=False).batch(8).to_paddle()


def theirs(source):
    return paddle.io.DataLoader(source, batch_size=8, places=paddle.CPUPlace())


def linear():
    return paddle.nn.Linear(4, 1, weight_attr=paddle.nn.initializer.Constant(0))


@pytest.fixture
def static_mode():
    paddle.enable_static()
    yield
    paddle.disable_static()


def dynamic_losses(loader):
    net, losses = linear(), []
    optimizer = paddle.optimizer.SGD(0.1, net.parameters())
    for _ in range(3):
        for x, y in loader():
            (loss := paddle.nn.functional.mse_loss(net(x), y)).backward()
            optimizer.step()
            optimizer.clear_grad()
            losses.append(float(loss))
    return losses


def static_losses(loader):
    main, startup = paddle.static.Program(), paddle.static.Program()
    with paddle.static.program_guard(main, startup):
        x, y = paddle.static.data("x", [None, 4]), paddle.static.data("y", [None, 1])
        loss = paddle.nn.functional.mse_loss(linear()(x), y)
        paddle.optimizer.SGD(0.1).minimize(loss)
    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(startup)
    feeds = (dict(zip("xy", batch, strict=True)) for _ in range(3) for batch in loader())
    return [float(executor.run(main, feed, [loss])[0]) for feed in feeds]


@pytest.mark.parametrize("source", [Points, Reader])
@pytest.mark.parametrize("losses_of", [dynamic_losses, static_losses])
def test_training_has_the_losses_of_paddles_own_loader(source, losses_of, request):
    if losses_of is static_losses:
        request.getfixturevalue("static_mode")
    with ours(source()) as loader:
        losses = losses_of(loader)
    assert len(losses) == 24 and losses[-1] < losses[0] / 100
    assert losses == losses_of(theirs(source()))


@pytest.mark.parametrize("source", [Points, Reader])
def test_model_fit_and_evaluate(source):
    def final_loss(loader):
        model = paddle.Model(linear())
        model.prepare(paddle.optimizer.SGD(0.1, model.parameters()), paddle.nn.MSELoss())
        model.fit(loader, epochs=3, verbose=0)
        return model.evaluate(loader, verbose=0)["loss"][0]

    with ours(source()) as loader:
        assert final_loss(loader) == final_loss(theirs(source())) < 0.01


def test_types_are_kept_but_unsigned_ones_are_widened():
    kept, unsigned = ["bool", "uint8", "int32", "float16", "float64"], ["uint16", "uint32", "uint64"]
    row = (*[np.ones(2, kind) for kind in kept + unsigned], "text", {"inner": np.arange(3, dtype=">i8")})
    with ds.GeneratorDataset([row], [*kept, *unsigned, "text", "dict"]).batch(1).to_paddle(as_dict=True) as loader:
        (batch,) = loader
    assert [batch[kind].dtype for kind in kept] == [getattr(paddle, kind) for kind in kept]
    assert [(batch[kind].dtype, batch[kind].tolist()) for kind in unsigned] == [(paddle.int64, [[1, 1]])] * 3
    assert (batch["text"], batch["dict"]["inner"].tolist()) == (["text"], [[0, 1, 2]])


def test_a_uint64_that_does_not_fit_is_an_error_after_the_rows_before_it():
    with ds.NumpySlicesDataset({"id": np.uint64([7, 2**63])}, shuffle=False).to_paddle() as loader:
        rows = loader()
        assert next(rows)[0].item() == 7
        with pytest.raises(ds.PipelineError, match=f"to_paddle failed at column 'id': the uint64 {2**63}"):
            next(rows)


def test_tensors_that_are_kept_never_change():
    dataset = numbers(40).map(lambda x: np.full(100_000, x, np.float32)).batch(2)
    with dataset.to_paddle() as loader:
        kept = [x for (x,) in loader]
        for (x,) in loader:
            x.zero_()
    assert [x.unique().tolist() for x in kept] == np.arange(40).reshape(20, 2).tolist()


def test_each_loop_is_an_epoch_and_a_state_resumes():
    with numbers(20, shuffle=True).batch(3).to_paddle() as loader:
        first, rows = [x.tolist() for (x,) in loader], loader()
        next(rows)
        state, rest = json.dumps(loader.state_dict()), [x.tolist() for (x,) in rows]
        assert len(loader) == len(first) == 7 and rest != first[1:]
    with numbers(20, shuffle=True).batch(3).to_paddle() as loader:
        loader.load_state_dict(json.loads(state))
        assert [x.tolist() for (x,) in loader] == rest


@pytest.mark.parametrize("kind", [QueueDataset, InMemoryDataset])
def test_a_sparse_slot_has_its_lod_in_dynamic_mode(kind, tmp_path):
    (tmp_path / "part").write_text("1 1 2 40 41\n1 0 1 7\n1 1 0\n")
    dataset = kind()
    dataset.init(batch_size=2, use_var=[Slot("label", "int64"), Slot("ids", "int64", lod_level=1)])
    dataset.set_filelist([tmp_path / "part"])
    if kind is InMemoryDataset:
        dataset.load_into_memory()
    with dataset.to_paddle() as loader:
        batches = [(label.tolist(), ids.tolist(), ids.get_tensor().lod()) for label, ids in loader]
    assert batches == [([[1], [0]], [[40], [41], [7]], [[0, 2, 3]]), ([[1]], [], [[0, 0]])]


CLICK_MODEL = """
    os.environ["FLAGS_enable_pir_api"] = "0"  # only the older graph mode has LoD operators
    import paddle
    import streamlib.slots

    paddle.enable_static()
    label = paddle.static.data("label", [None, 1], "float32")
    ids = paddle.static.data("ids", [None, 1], "int64", lod_level=1)
    table = paddle.static.nn.embedding(ids, [20, 1], param_attr=paddle.nn.initializer.Constant(0))
    logits = paddle.static.nn.sequence_pool(table, "sum").reshape([-1, 1])
    paddle.optimizer.SGD(1.0).minimize(paddle.nn.functional.binary_cross_entropy_with_logits(logits, label))
    executor, main = paddle.static.Executor(paddle.CPUPlace()), paddle.static.default_main_program()

    for api in (paddle.distributed, streamlib.slots):
        executor.run(paddle.static.default_startup_program())
        dataset = api.QueueDataset()
        dataset.init(batch_size=8, thread_num=1, use_var=[label, ids])
        dataset._set_use_ps_gpu(False)
        dataset.set_filelist(["part"])
        if api is paddle.distributed:
            executor.train_from_dataset(main, dataset)
        else:
            for batch in dataset.to_paddle(as_dict=True):
                executor.run(main, feed=batch)
        weights = paddle.static.global_scope().find_var(main.all_parameters()[0].name).get_tensor()
        print("weights", np.array(weights).ravel().tolist())
"""


def test_lod_batches_train_to_the_weights_of_train_from_dataset(tmp_path):
    chance = np.random.default_rng(0)
    lists = [chance.integers(1, 20, chance.integers(1, 5)) for _ in range(100)]
    lines = [f"1 {int(3 in ids)} {len(ids)} {' '.join(map(str, ids))}\n" for ids in lists]
    (tmp_path / "part").write_text("".join(lines))
    with started(tmp_path, CLICK_MODEL) as process:
        out, err = process.communicate(timeout=300)
    assert process.returncode == 0, err
    paddles, streamlibs = (json.loads(line[8:]) for line in out.splitlines() if line.startswith("weights"))
    assert np.argmax(streamlibs) == 3 and streamlibs == paddles


def test_the_manuals_code_runs(tmp_path):
    run_section("mindspore-paddle.md", "Paddle", tmp_path)
