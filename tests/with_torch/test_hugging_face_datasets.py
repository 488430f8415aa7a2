"""ArrowDataset against the `datasets` library."""

import datasets
import numpy as np
import pytest
from PIL import Image
from sources.test_arrow import plain, read
from support import rows

import streamlib as ds


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    each = range(2500)
    columns = {
        "x": list(each),
        "ids": [list(range(row, row + row % 5)) for row in each],
        "text": [f"é{row}" for row in each],
        "messages": [[{"role": "user", "content": str(turn)} for turn in range(row % 3)] for row in each],
        "answers": [{"start": [row], "text": ["a"]} for row in each],
        "label": [row % 2 for row in each],
        "grid": [np.full((2, 3), row, np.float32) for row in each],
    }
    dataset = datasets.Dataset.from_dict(columns).cast_column("label", datasets.ClassLabel(names=["no", "yes"]))
    dataset = dataset.cast_column("grid", datasets.Array2D((2, 3), "float32"))
    dataset.save_to_disk(folder := tmp_path_factory.mktemp("saved"), num_shards=2)
    return folder


CHANGES = {
    "as it is": lambda d: d,
    "select": lambda d: d.select([2400, 3, 3, 1250]),
    "select a run": lambda d: d.select(range(1200, 1300)),
    "shuffle": lambda d: d.shuffle(seed=1).select(range(300)),
    "filter": lambda d: d.filter(lambda x: x % 99 == 0, input_columns="x"),
    "filter all": lambda d: d.filter(lambda x: False, input_columns="x"),
    "sort and shard": lambda d: d.sort("text").shard(20, 3),
    "columns": lambda d: d.remove_columns("text").rename_column("x", "y").add_column("z", list(range(2500))).take(50),
    "format": lambda d: d.with_format(columns=["ids", "x"]).take(50),
    "map": lambda d: d.take(40).map(lambda row: {"twice": row["ids"] * 2}),
    "concatenate": lambda d: datasets.concatenate_datasets([d.shuffle(seed=2).take(9), d.take(9).flatten_indices()]),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_dataset_gives_the_rows_that_it_gives_itself(saved, change):
    dataset = CHANGES[change](datasets.load_from_disk(saved))
    assert read(dataset) == list(dataset)


def test_a_saved_folder_gives_what_load_from_disk_does(saved, tmp_path):
    dataset = datasets.load_from_disk(saved)
    assert read(saved) == read(saved / "data-*.arrow") == list(dataset)
    dataset.shuffle(seed=0).take(9).with_format(columns=["text"]).save_to_disk(tmp_path)
    assert read(tmp_path) == list(datasets.load_from_disk(tmp_path))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_map_a_datasets_files(saved, method):
    ds.config.set_multiprocessing_start_method(method)
    dataset = datasets.load_from_disk(saved).rename_column("x", "y").shuffle(seed=3)
    batches = rows(ds.ArrowDataset(dataset, ["y", "grid"], shuffle=False, num_parallel_workers=1).batch(100))
    assert plain(batches) == [[batch["y"], batch["grid"]] for batch in dataset.iter(100)]


@pytest.mark.parametrize("embedded", [False, True])
def test_images_come_encoded(tmp_path, embedded):
    paths = [tmp_path / f"{shade}.png" for shade in range(3)]
    for shade, path in enumerate(paths):
        Image.new("RGB", (4, 3), (shade, 9, 9)).save(path)
    features = datasets.Features({"image": datasets.Image(), "album": datasets.List(datasets.Image())})
    names = list(map(str, paths))
    source = dataset = datasets.Dataset.from_dict({"image": names, "album": [names[:n] for n in range(3)]}, features)
    if embedded:
        dataset.save_to_disk(source := tmp_path / "saved")
    content = [path.read_bytes() for path in paths]
    assert read(source) == [{"image": content[row], "album": content[:row]} for row in range(3)]
    decoded = rows(ds.ArrowDataset(source, ["image"], shuffle=False).map(ds.vision.Decode()))
    assert plain(decoded) == [[np.asarray(row["image"]).tolist()] for row in dataset]


def test_audio_comes_encoded():
    clips = datasets.Dataset.from_dict({"audio": [{"bytes": b"RIFF\0", "path": "a.wav"}]})
    assert read(clips.cast_column("audio", datasets.Audio())) == [{"audio": b"RIFF\0"}]


def test_json_features_are_parsed():
    anything = datasets.Json()
    features = datasets.Features({"tool": anything, "messages": datasets.List({"content": anything})})
    columns = {"tool": [{"a": 1}, {"b": ["x", None]}], "messages": [[{"content": {"n": 1}}, {"content": [2]}], []]}
    dataset = datasets.Dataset.from_dict(columns, features)
    assert read(dataset) == list(dataset) and read(dataset)[1]["tool"] == {"b": ["x", None]}


def test_a_cache_tells_selections_apart(saved, tmp_path):
    for chosen in ([5, 1], [7, 2], [5, 1]):
        dataset = ds.ArrowDataset(datasets.load_from_disk(saved).select(chosen), ["x"], shuffle=False)
        assert plain(rows(dataset.cache(tmp_path))) == [[row] for row in chosen]
    assert len(list(tmp_path.iterdir())) == 2


def test_what_would_be_passed_over_is_refused(saved, tmp_path):
    dataset = datasets.load_from_disk(saved).take(3)
    splits = datasets.DatasetDict(train=dataset, test=dataset)
    splits.save_to_disk(tmp_path)
    for source, kind, words in [
        (dataset.with_transform(dict), ValueError, "give the function to map"),
        (dataset.to_iterable_dataset(), TypeError, "GeneratorDataset"),
        (splits, TypeError, r"\['train', 'test'\].*one split"),
        (tmp_path, ds.PipelineError, r"the splits \['train', 'test'\]"),
    ]:
        with pytest.raises(kind, match=words):
            ds.ArrowDataset(source)
    assert read(tmp_path / "test") == list(dataset)
