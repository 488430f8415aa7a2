"""Torch's datasets as sources, with DataLoader as the oracle."""

import os
from collections import UserDict

import numpy as np
import pytest
import torch
from PIL import Image
from resuming import check_resume
from support import output_of, rows, values
from torch.utils import data

import streamlib as ds

TABLE = torch.arange(24.0).reshape(6, 4)


class Items(data.Dataset):
    def __init__(self, item):
        self.item = item

    def __len__(self):
        return len(TABLE)

    def __getitem__(self, index):
        return self.item(index)


def batches(source, names, **arguments):
    with ds.GeneratorDataset(source, names, shuffle=False, **arguments).batch(4).to_torch() as loader:
        return list(loader)


@pytest.mark.parametrize(
    "source",
    [
        data.TensorDataset(TABLE, torch.arange(6)),
        data.Subset(data.TensorDataset(TABLE, TABLE > 9), torch.tensor([5, 0, 3, 1, 2])),
        data.TensorDataset(TABLE, TABLE.T.contiguous().T) + data.TensorDataset(TABLE, -TABLE),
        data.TensorDataset(TABLE.clone().requires_grad_() * 2, (TABLE * 1j).conj()),
        Items(lambda index: (TABLE[index], index)),
    ],
)
def test_tuples_of_tensors_give_what_a_dataloader_gives(source):
    got = [list(batch.values()) for batch in batches(source, ["a", "b"], num_parallel_workers=2)]
    torch.testing.assert_close(got, list(data.DataLoader(source, 4)), rtol=0, atol=0)


@pytest.mark.parametrize("kind", [dict, UserDict])
def test_a_dict_is_one_column_or_gives_the_named_ones(kind):
    table = TABLE.clone().requires_grad_()
    source = Items(lambda index: kind(row=table[index] + 1, inner={"n": torch.tensor(index)}, number=index))
    expected = list(map(dict, data.DataLoader(source, 4)))
    torch.testing.assert_close([batch["item"] for batch in batches(source, "item")], expected)
    torch.testing.assert_close(batches(source, ["number", "inner", "row"]), expected)
    assert list(batches(source, ["number", "row"], column_types=[ds.int64, ds.float32])[0]) == ["number", "row"]
    with pytest.raises(ds.PipelineError, match=r"no 'label'.*\['row', 'inner', 'number'\]"):
        batches(source, ["row", "label"])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e5m2])
@pytest.mark.parametrize("wrap", [lambda row: row, lambda row: (list(row),), lambda row: {"row": row}])
def test_floats_that_numpy_lacks_become_float32(dtype, wrap):
    table = (TABLE / 7).to(dtype)
    got = batches(Items(lambda index: wrap(table[index])), "x")[0]["x"]
    torch.testing.assert_close(got["row"] if isinstance(got, dict) else got, table[:4].float(), rtol=0, atol=0)


def test_a_row_in_a_dict_travels_without_its_table():
    table = torch.zeros(6, 100_000)
    ((item,), *_) = rows(ds.GeneratorDataset(Items(lambda index: {"few": table[index, :3]}), "item"))
    assert type(item["few"]) is np.ndarray and item["few"].nbytes == 12


def test_pil_images_become_uint8_tensors():
    pixels = np.random.default_rng(0).integers(0, 256, (6, 5, 7, 3), np.uint8)
    source = Items(lambda index: (Image.fromarray(pixels[index]), {"gray": Image.fromarray(pixels[index, ..., 0])}))
    batch = batches(source, ["image", "more"])[0]
    torch.testing.assert_close(batch["image"], torch.from_numpy(pixels[:4]))
    torch.testing.assert_close(batch["more"]["gray"], torch.from_numpy(pixels[:4, ..., 0]))


class Stream(data.IterableDataset):
    def __iter__(self):
        return iter(torch.arange(5))


class SizedStream(Stream):
    def __len__(self):
        return 5


@pytest.mark.parametrize("source", [Stream(), SizedStream(), data.DataLoader(Stream(), None)])
def test_an_iterable_dataset_is_iterated_once_in_order(source):
    dataset = ds.GeneratorDataset(source, "x", num_parallel_workers=2)
    assert (values(dataset), len(dataset)) == ([0, 1, 2, 3, 4], 5)


def test_a_torch_sampler_is_dealt_as_its_distributed_sampler_deals():
    for ranks, rank, tail in [(4, 3, "pad"), (4, 1, "drop"), (13, 12, "pad")]:
        expected = list(data.DistributedSampler(range(6), ranks, rank, shuffle=False, drop_last=tail == "drop"))
        source = ds.GeneratorDataset(range(6), "x", sampler=data.SequentialSampler(range(6)))
        assert values(source.shard(ranks, rank, tail)) == expected


def test_without_torchrun_the_ranks_are_those_of_the_process_group(monkeypatch):
    for name, value in {"is_initialized": True, "get_world_size": 3, "get_rank": 1}.items():
        monkeypatch.setattr(torch.distributed, name, lambda value=value: value)
    assert values(ds.GeneratorDataset(range(6), "x", shuffle=False).shard()) == [1, 4]


@pytest.mark.parametrize("variable", [None, "OMP_NUM_THREADS"])
def test_workers_can_use_torch_after_its_threads_have_run(tmp_path, monkeypatch, variable):
    for name in [name for name in os.environ if name.endswith("_NUM_THREADS")]:
        monkeypatch.delenv(name)
    if variable:
        monkeypatch.setenv(variable, "2")
    program = """
        import torch
        torch.set_num_threads(2)
        def work(x):
            return (torch.ones(300, 300) @ torch.ones(300, 300)).exp2().isinf().sum() + int(x)
        work(0)
        print([int(row["x"]) for row in ds.GeneratorDataset(lambda: map(work, [0, 1]), "x").map(work).to_torch()])
    """
    assert output_of(tmp_path, program) == "[180000, 180001]"


def test_other_tensors_or_weights_make_a_cache_stale(tmp_path):
    ds.config.set_debug_mode(True)
    for value, weight in [(1, 1), (2, 1), (1, 3), (1, 1)]:
        model = torch.nn.Linear(1, 1, bias=False)
        torch.nn.init.constant_(model.weight, weight)
        table = ds.GeneratorDataset(data.TensorDataset(torch.full((1, 1), value, dtype=torch.bfloat16)), "x")
        cached = table.map(lambda x, model=model: model(torch.from_numpy(x))).cache(tmp_path)
        assert rows(cached)[0][0].tolist() == [value * weight]
    assert len(os.listdir(tmp_path)) == 3


def test_workers_that_are_not_forked_have_the_settings_and_seed_a_torch_that_is_imported_late(tmp_path):
    program = """
        def draw(x):
            import torch
            return np.array([ds.config.get_seed(), torch.rand(1).item()])

        if __name__ == "__main__":
            import torch
            ds.config.set_seed(3)
            for method in ("fork", "spawn", "forkserver"):
                ds.config.set_multiprocessing_start_method(method)
                print([x.tolist() for (x,) in ds.NumpySlicesDataset([1, 2]).map(draw, num_parallel_workers=1)])
    """
    forked, *others = output_of(tmp_path, program).splitlines()
    assert forked.startswith("[[3.0, ") and others == [forked, forked]


def test_a_generator_that_a_function_holds_is_seeded_for_each_task():
    ds.config.set_seed(1)
    generator = torch.Generator().manual_seed(0)
    before = generator.get_state()

    def draws(workers):
        noise = lambda x: torch.rand((), generator=generator, dtype=torch.float64)  # noqa: E731
        return values(ds.NumpySlicesDataset(np.arange(200)).map(noise, num_parallel_workers=workers))

    found = draws(2)
    assert draws(3) == found and len(set(found)) == 200
    ds.config.set_debug_mode(True)
    assert draws(2) == found and torch.equal(generator.get_state(), before)


def hugging_face_rows(shards):
    for shard in shards:
        yield from ({"x": shard * 10 + row} for row in range(10))


@pytest.mark.filterwarnings("ignore:.*may keep state")
@pytest.mark.parametrize("shuffled", [False, True])
def test_a_hugging_face_stream_resumes_with_every_row_of_this_epoch_and_the_next(shuffled, tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path)

    def make(workers):
        stream = datasets.IterableDataset.from_generator(hugging_face_rows, gen_kwargs={"shards": [0, 1, 2]})
        stream = stream.map(lambda row: {"y": -row["x"]})
        stream = stream.shuffle(seed=0, buffer_size=6) if shuffled else stream
        return ds.GeneratorDataset(stream, ["x", "y"]).create_tuple_iterator(num_epochs=2)

    check_resume(make, every_step=True)
    with make(1) as iterator:
        next(iterator), next(iterator)
        assert (iterator.state_dict()["seek"] is None) == shuffled


@pytest.mark.parametrize("width", [1, 3000])
@pytest.mark.parametrize(
    "odd", [torch.Tensor.double, torch.Tensor.bfloat16, torch.Tensor.requires_grad_, torch.atleast_2d]
)
def test_many_rows_of_a_refilled_tensor_and_one_that_is_unlike_them(width, odd):
    buffer = torch.zeros(width)

    def row(n):
        tensor = buffer.fill_(int(n))
        tensor = odd(tensor.clone()) if n == 200 else tensor
        return tensor, {"first": tensor[0]}

    dataset = ds.NumpySlicesDataset({"x": np.arange(250)}, shuffle=False).map(row, "x", ["x", "y"])
    for n, (x, y) in enumerate(dataset.batch(1).create_tuple_iterator(num_epochs=1, output_numpy=True)):
        expected = row(n)[0].detach()
        assert x[0].tolist() == expected.tolist() and y["first"][0].tolist() == expected[0].tolist()
        assert x.dtype == (np.float64 if expected.dtype == torch.float64 else np.float32)
    dataset = dataset.batch(25).take(8)
    assert [x[:, 0].tolist() for x, _ in dataset] == np.arange(200).reshape(8, 25).tolist()
