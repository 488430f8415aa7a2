"""A cache that the release filled is found and kept, though it may be renamed once."""

import json
import sys
from pathlib import Path

import google_crc32c
import numpy as np
import pyarrow as pa
import pytest
from released.cases import CASES
from released.pins import FIXTURES, PLATFORM, before_cache, pinned, recipes, running

MARKERS = [-71, -72, -73]
PLATFORMS = sorted({path.name.split(".")[-2] for path in FIXTURES.glob("*.keys-*.json")})
NAMES = sorted({name for platform in PLATFORMS for name in pinned(platform)})


def released_cache(name):
    """A key can hold bytecode and NumPy's reprs. Where none was written, it is known only if it held neither."""
    known = [pinned(platform)[name] for platform in PLATFORMS if name in pinned(platform)]
    if name in pinned(PLATFORM):
        return pinned(PLATFORM)[name]
    if len(known) < 2 or any(each != known[0] for each in known):
        pytest.skip(f"no key was written on Python {sys.version.split()[0]} with NumPy {np.__version__}")
    return known[0]


def plant(folder, key, columns):
    """A file of format 1, as the manual describes it, with rows that no pipeline gives."""
    fields = [pa.field(name, pa.large_binary(), nullable=False) for name in ("", *columns)]
    schema = pa.schema(fields, {"streamlib.version": "1", "streamlib.key": key})
    values = [np.arange(3, dtype="<i8"), *[np.array(MARKERS, "<i8")] * len(columns)]
    content = b"".join(np.arange(0, 32, 8, dtype="<i8").tobytes() + each.tobytes() for each in values)
    part = {"rows": 3, "bytes": len(content), "forms": [["scalars", "<i8"]] * len(values)}
    index = json.dumps([part | {"crc32c": google_crc32c.value(content)}])
    metadata = {"streamlib.index": index, "streamlib.index.crc32c": str(google_crc32c.value(index.encode()))}
    batch = pa.record_batch([[value.tobytes() for value in each] for each in values], schema=schema)
    Path(folder).mkdir()
    with pa.ipc.new_file(f"{folder}/{key}.arrow", schema) as writer:
        writer.write_batch(batch)
        writer.write_batch(batch.slice(0, 0), custom_metadata=metadata)
    return stamps(folder)


def stamps(folder):
    return [(path.stat().st_ino, path.stat().st_mtime_ns, path.read_bytes()) for path in Path(folder).glob("*.arrow")]


def first_column(dataset):
    return [row[0].tolist() for row in dataset.create_tuple_iterator(num_epochs=1, output_numpy=True)]


@pytest.mark.parametrize("moment", ["fresh", "after output_shapes"])
@pytest.mark.parametrize("name", NAMES)
def test_a_released_cache_is_adopted(name, moment, small_inputs, as_installed_for_the_release):
    fixture = released_cache(name)
    with running(small_inputs):
        planted = plant("outer", fixture[moment], fixture["columns"])
        assert first_column(before_cache(CASES[name], moment != "fresh")) == MARKERS
        assert stamps("outer") == planted


@pytest.mark.parametrize("workers", [False, True])
def test_an_inner_cache_is_adopted_and_found_again(workers, small_inputs):
    fixture = released_cache("NumpySlicesDataset")
    with running(small_inputs, workers):
        planted = plant("inner", fixture["fresh"], fixture["columns"])
        assert first_column(before_cache(CASES["cache named"], False)) == [-marker for marker in MARKERS]
        names = list(Path("inner").glob("*.arrow"))
        assert first_column(CASES["cache named"].build()) == [-marker for marker in MARKERS]
        assert (stamps("inner"), list(Path("inner").glob("*.arrow"))) == (planted, names)


@pytest.mark.parametrize("name", pinned("recipes"))
def test_the_recipes_in_states_and_keys_of_version_2_stay(name, small_inputs):
    fixture = pinned("recipes")[name]
    with running(small_inputs):
        assert recipes(CASES[name]) == fixture["state"]
        if key := fixture["keys"].get(PLATFORM):
            plant("outer", *key)
            assert first_column(before_cache(CASES[name], False)) == MARKERS


def test_the_cache_of_another_pipeline_is_left_alone(small_inputs):
    fixture = released_cache("take")
    with running(small_inputs):
        [planted] = plant("outer", fixture["fresh"], fixture["columns"])
        assert len(first_column(before_cache(CASES["skip"], False))) == 33
        assert Path("outer", fixture["fresh"] + ".arrow").read_bytes() == planted[2]
