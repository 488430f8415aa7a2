"""What MindSpore programs do with the class `Dataset` and its subclasses."""

import numpy as np
import pytest
from support import numbers, values

import streamlib as ds


class Indexable(ds.Dataset):
    def __init__(self, count):
        super().__init__()
        self.count = count

    def __getitem__(self, index):
        return index

    def __len__(self):
        return self.count


class Iterable(ds.Dataset):
    def __init__(self, count):
        self.count = count

    def __iter__(self):
        return iter(range(self.count))


@pytest.mark.slow_except("fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_subclass_of_the_users_is_a_plain_source(method, tmp_path):
    ds.config.set_multiprocessing_start_method(method)

    class Local(ds.Dataset):
        __init__, __iter__ = Iterable.__init__, Iterable.__iter__

    for kind in [Local] + [Indexable, Iterable] * (method == "fork"):
        for count in (3, 4):
            dataset = ds.GeneratorDataset(kind(count), "x", shuffle=False).cache(tmp_path)
            assert (len(dataset), values(dataset)) == (count, list(range(count)))


def test_a_subclass_of_the_users_says_that_it_is_no_pipeline():
    assert "Indexable object" in repr(Indexable(1))
    with pytest.raises(TypeError, match="Indexable is not a pipeline"):
        Indexable(1).batch(2)


def test_batch_and_repeat_have_classes_of_their_own():
    source = numbers(4)
    made = [
        source.batch(2),
        source.padded_batch(2),
        source.repeat(2),
        source.batch(2).repeat(),
        source.batch(2).skip(1),
    ]
    assert list(map(type, made)) == [ds.BatchDataset] * 2 + [ds.RepeatDataset] * 2 + [ds.Dataset]


def test_a_map_with_a_cache_runs_once_and_each_epoch_has_its_own_order():
    seen = []
    dataset = numbers(30, shuffle=True).map(
        lambda x: seen.append(int(x)) or x * 2, python_multiprocessing=False, cache=ds.DatasetCache(1)
    )
    first, second = ([int(x) for (x,) in dataset] for _ in range(2))
    assert first != second and sorted(first) == sorted(second) == list(range(0, 60, 2))
    assert sorted(seen) == list(range(30))


def test_a_cache_refuses_to_keep_what_should_change():
    cache, images = ds.DatasetCache(1), ds.NumpySlicesDataset(np.zeros((4, 2, 2, 3), np.uint8))
    with pytest.raises(RuntimeError, match=r"RandomHorizontalFlip.* draws for ever"):
        images.map(ds.vision.RandomHorizontalFlip()).map(abs, cache=cache)
    with pytest.raises(RuntimeError, match=r"batch\(2\) gives others in each epoch"):
        images.batch(2).map(abs, cache=cache)
    with pytest.raises(ValueError, match="endless"):
        images.repeat().map(abs, cache=cache)


def test_a_text_file_with_a_cache_can_be_sharded_afterwards(tmp_path):
    (tmp_path / "a.txt").write_text("a\nb\nc\nd\n")
    dataset = ds.TextFileDataset(tmp_path / "a.txt", shuffle=False, cache=ds.DatasetCache(1))
    assert [values(each) for each in (dataset, dataset.shard(2, 1))] == [list("abcd"), list("bd")]
