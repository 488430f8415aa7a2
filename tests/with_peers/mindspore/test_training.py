"""`to_mindspore()` under MindSpore's real trainers, with MindSpore's own pipeline as the oracle."""

import json
import struct

import mindspore as ms
import mindspore.dataset as md
import numpy as np
import pytest
from manual_sections import run_section
from mindspore import nn
from mindspore.train import Callback, Model, SummaryCollector
from support import children, numbers, started

import streamlib as ds

ROWS, BATCH = 128, 16


@pytest.fixture(scope="module")
def mnist(tmp_path_factory):
    """Each class is a bright stripe at its own height, so that a few steps can learn it."""
    folder, labels = tmp_path_factory.mktemp("mnist"), np.arange(ROWS, dtype=np.uint8) % 4
    images = np.random.default_rng(0).integers(0, 60, (ROWS, 28, 28), np.uint8)
    for image, label in zip(images, labels, strict=True):
        image[6 * label : 6 * label + 6] += 190
    (folder / "train-images-idx3-ubyte").write_bytes(struct.pack(">4I", 2051, ROWS, 28, 28) + images.tobytes())
    (folder / "train-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 2049, ROWS) + labels.tobytes())
    return str(folder)


def digits(api, folder, shuffle=False):
    steps = [api.vision.Pad(2), api.vision.Rescale(1 / 255, 0), api.vision.HWC2CHW()]
    dataset = api.MnistDataset(folder, shuffle=shuffle).map(steps, "image")
    return dataset.map(api.transforms.TypeCast(ms.int32), "label").batch(BATCH)


def lenet():
    net = nn.SequentialCell(
        *(nn.Conv2d(1, 6, 5, pad_mode="valid"), nn.ReLU(), nn.MaxPool2d(2, 2)),
        *(nn.Conv2d(6, 16, 5, pad_mode="valid"), nn.ReLU(), nn.MaxPool2d(2, 2)),
        *(nn.Flatten(), nn.Dense(400, 120), nn.ReLU(), nn.Dense(120, 84), nn.ReLU(), nn.Dense(84, 10)),
    )
    chance = np.random.default_rng(0)
    for parameter in net.trainable_params():
        parameter.set_data(ms.Tensor(chance.normal(0, 0.08, parameter.shape), ms.float32))
    return net


def model():
    net, loss = lenet(), nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")
    return Model(net, loss, nn.Momentum(net.trainable_params(), 0.02, 0.9), metrics={"accuracy"})


class Log(Callback):
    def __init__(self, loader=None):
        self.loader, self.losses, self.labels, self.states, self.accuracies = loader, [], [], [], []

    def on_train_step_end(self, run_context):
        run = run_context.original_args()
        self.losses.append(float(run.net_outputs))
        self.labels.append(run.train_dataset_element[1].asnumpy().tolist())
        if self.loader:
            self.states.append(json.dumps(self.loader.state_dict()))

    def on_eval_end(self, run_context):
        self.accuracies.append(run_context.original_args().metrics["accuracy"])


def first_column(rows):
    return [row[0].asnumpy().tolist() for row in rows]


def shuffled_epochs(count):
    """A shuffled dataset, and its first epochs as streamlib's own iterator gives them."""
    ds.config.set_seed(5)
    dataset = numbers(12, shuffle=True).batch(3)
    with dataset.create_tuple_iterator() as iterator:
        return dataset, [first_column(iterator) for _ in range(count)]


@pytest.fixture(params=[ms.PYNATIVE_MODE, ms.GRAPH_MODE], ids=["pynative", "graph"])
def mode(request):
    ms.set_context(mode=request.param)
    yield
    ms.set_context(mode=ms.PYNATIVE_MODE)


def test_lenet_has_the_losses_of_mindspores_own_pipeline(mnist, mode):
    theirs, ours, trained = Log(), Log(), model()
    model().train(4, digits(md, mnist), callbacks=theirs)
    with digits(ds, mnist).to_mindspore() as loader:
        trained.train(4, loader, callbacks=ours, dataset_sink_mode=True)
        assert trained.eval(loader) == {"accuracy": 1}
    assert len(ours.losses) == 4 * ROWS // BATCH and ours.losses[-1] < ours.losses[0] / 10
    assert ours.losses == pytest.approx(theirs.losses, rel=1e-3)


def test_fit_evaluates_after_each_epoch_and_reshuffles(mnist):
    log = Log()
    with digits(ds, mnist, True).to_mindspore() as train, digits(ds, mnist).to_mindspore() as valid:
        model().fit(3, train, valid, callbacks=log)
        assert (train.epoch, valid.epoch) == (3, 3)
    epochs = np.reshape(log.labels, (3, ROWS))
    assert [np.bincount(epoch).tolist() for epoch in epochs] == [[ROWS // 4] * 4] * 3
    assert len(np.unique(epochs, axis=0)) == len(log.accuracies) == 3


@pytest.mark.parametrize("steps", [3, 8, 11], ids=["middle", "last step", "second epoch"])
def test_training_resumes_at_the_step_that_a_callback_saved(mnist, steps):
    with digits(ds, mnist, True).to_mindspore() as loader:
        model().train(2, loader, callbacks=(whole := Log(loader)))
    with digits(ds, mnist, True).to_mindspore() as loader:
        loader.load_state_dict(json.loads(whole.states[steps - 1]))
        model().train(2, loader, callbacks=(rest := Log()), initial_epoch=loader.epoch)
    assert rest.labels == whole.labels[steps:]


def test_a_summary_collector_records_and_does_not_shift_the_order(mnist, tmp_path):
    ds.config.set_seed(1)
    log, collector = Log(), SummaryCollector(str(tmp_path), collect_freq=4)
    with digits(ds, mnist, True).to_mindspore() as loader:
        model().train(1, loader, callbacks=[collector, log])
    assert log.labels == [labels.tolist() for _, labels in digits(ds, mnist, True)]
    lineage = b"".join(path.read_bytes() for path in tmp_path.rglob("*lineage"))
    assert b"GeneratorDataset" in lineage and b"Momentum" in lineage


def test_rows_go_straight_into_a_net_and_stay_valid(mnist):
    net = lenet()
    with digits(ds, mnist).to_mindspore() as loader:
        kept = [row["image"] for row in loader.create_dict_iterator(num_epochs=1)]
        assert [net(image).shape for image, _ in loader] == [(BATCH, 10)] * len(loader)
    for image, expected in zip(kept, first_column(digits(md, mnist)), strict=True):
        np.testing.assert_allclose(image.asnumpy(), expected, atol=1e-6)


def test_values_have_the_types_that_mindspores_iterators_give():
    kinds = ["bool", "uint8", "uint32", "uint64", "int32", "float16", "float64"]
    row = (*[np.ones(2, kind) for kind in kinds], np.array(3), np.array("text"), {"inner": np.arange(6)[::2]})
    names = [*kinds, "scalar", "text", "dict"]

    def described(value):
        if isinstance(value, dict):
            return {key: described(item) for key, item in value.items()}
        return isinstance(value, ms.Tensor), value.dtype, value.tolist()

    with ds.GeneratorDataset([row], names).to_mindspore() as loader:
        ours, engines = next(loader.create_dict_iterator()), next(loader.take(1).create_dict_iterator(1))
    theirs = next(md.GeneratorDataset([row], names).create_dict_iterator(1))
    assert described(ours) == described(theirs) == described(engines)


def test_getters_answer_for_the_pipeline_and_use_up_no_epoch():
    dataset, epochs = shuffled_epochs(2)
    with dataset.to_mindspore() as loader:
        assert isinstance(loader, md.Dataset)
        for expected in epochs:
            assert (loader.output_shapes(), loader.output_types(), loader.get_col_names()) == ([[3]], [np.int64], ["x"])
            assert (loader.get_dataset_size(), loader.get_batch_size(), loader.get_repeat_count()) == (4, 3, 1)
            assert first_column(loader) == expected


def test_mindspores_own_engine_reads_the_same_epochs():
    """That is the way of data sinking, and of steps that are added afterwards."""
    dataset, epochs = shuffled_epochs(3)
    with dataset.to_mindspore() as loader:
        renamed = loader.rename("x", "y")
        assert (renamed.output_shapes(), renamed.output_types(), renamed.get_dataset_size()) == ([[3]], [np.int64], 4)
        iterator = renamed.create_tuple_iterator(num_epochs=2)
        assert [first_column(iterator) for _ in range(2)] == epochs[:2]
        assert first_column(renamed.create_tuple_iterator(num_epochs=1)) == epochs[2]


def test_uneven_text_passes_through_the_engine():
    texts = ["a"] * 63 + ["b" * 100_000]
    dataset = ds.GeneratorDataset([(text,) for text in texts], "text", shuffle=False).batch(64)
    with dataset.to_mindspore() as loader:
        ((batch,),) = loader.rename("text", "other")
    assert dataset.output_types() == [object] and batch.tolist() == texts


def test_a_closed_loader_is_not_started_again_by_the_engine():
    with numbers(4).map(abs).to_mindspore() as loader:
        iterator = loader.batch(2).create_tuple_iterator()
        next(iterator)
    with pytest.raises(RuntimeError, match="This loader is closed"):
        for _ in range(1000):  # the engine has read ahead
            list(iterator)
    assert children() == []


def test_a_program_ends_quietly_while_the_engine_is_reading(tmp_path):
    program = """
        loader = ds.NumpySlicesDataset(np.arange(4)).map(abs).to_mindspore()
        iterator = loader.batch(2).create_dict_iterator()
        next(iterator)
    """
    with started(tmp_path, program) as process:
        _, err = process.communicate(timeout=300)
    assert process.returncode == 0 and "MD(" not in err, err  # that begins each line of the engine's log


def test_an_iterator_gives_its_epochs_and_then_raises():
    dataset, epochs = shuffled_epochs(2)
    with dataset.to_mindspore() as loader:
        iterator = loader.create_tuple_iterator("x", num_epochs=2, output_numpy=True)
        assert [[x.tolist() for (x,) in iterator] for _ in range(2)] == epochs
        with pytest.raises(RuntimeError, match="EOF"):
            next(iterator)
    with pytest.raises(RuntimeError, match="to_mindspore"):
        next(iter(loader))


@pytest.mark.parametrize("through_engine", [False, True])
def test_set_init_step_starts_in_the_middle_of_an_epoch(through_engine):
    dataset, epochs = shuffled_epochs(3)
    with dataset.to_mindspore() as loader:
        loader.set_init_step(5)
        create = md.Dataset.create_tuple_iterator if through_engine else type(loader).create_tuple_iterator
        iterator = create(loader, num_epochs=3)
        assert [first_column(iterator) for _ in range(2)] == [epochs[1][1:], epochs[2]]
        iterator.stop()


def test_an_init_step_takes_no_rows_from_another_epoch_or_a_loaded_state():
    dataset, epochs = shuffled_epochs(3)
    with dataset.to_mindspore() as loader:
        loader.set_init_step(5)
        loader.set_epoch(0)
        assert first_column(loader) == epochs[0]
        state = loader.state_dict()
        loader.set_init_step(6)
        loader.load_state_dict(state)
        assert (loader.get_init_step(), first_column(loader)) == (0, epochs[1])


def test_an_init_step_seeks_in_an_indexable_source_and_replays_a_generator():
    with numbers(8).map(lambda x: 8 // int(x)).to_mindspore() as loader:  # row 0 would fail
        loader.set_init_step(6)
        assert first_column(loader) == [1, 1]
    with ds.GeneratorDataset(lambda: iter(range(5)), "x").to_mindspore() as loader:
        loader.set_init_step(7)
        assert [first_column(loader) for _ in range(2)] == [[2, 3, 4], [0, 1, 2, 3, 4]]


def test_a_fault_never_looks_like_the_end_of_an_epoch():
    with numbers(4).map(lambda x: 1 // int(x)).to_mindspore() as loader:
        iterator = loader.create_tuple_iterator()
        for _ in range(2):
            with pytest.raises(ds.PipelineError, match="ZeroDivisionError"):
                next(iterator)


@pytest.mark.parametrize("method", ["split", "use_sampler", "add_sampler"])
def test_choosing_rows_after_to_mindspore_is_refused(method):
    with numbers(4).to_mindspore() as loader, pytest.raises(RuntimeError, match="before to_mindspore"):
        getattr(loader, method)([2, 2] if method == "split" else md.DistributedSampler(2, 0))


def test_a_generator_without_a_length_trains_and_a_fault_reaches_the_trainer():
    def rows():
        for number in range(6):
            yield np.full(2, number, np.float32), np.full(1, 6 // (5 - number), np.float32)

    def linear():
        net = nn.Dense(2, 1)
        return Model(net, nn.MSELoss(), nn.SGD(net.trainable_params(), 0.01))

    source, log = ds.GeneratorDataset(rows, ["x", "y"]), Log()
    with source.take(4).batch(2).to_mindspore() as loader:
        linear().train(2, loader, callbacks=log)
    assert log.labels == [[[1], [1]], [[2], [3]]] * 2
    with source.batch(2).to_mindspore() as loader, pytest.raises(ds.PipelineError, match="ZeroDivisionError"):
        linear().train(1, loader)


def test_the_manuals_code_runs(tmp_path):
    run_section("mindspore-paddle.md", "MindSpore", tmp_path)
