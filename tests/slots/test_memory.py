import pickle
import subprocess
import sys
from types import SimpleNamespace

import pytest
from support import on_a_terminal, output_of

import streamlib as ds
from streamlib.slots import InMemoryDataset, Slot


@pytest.fixture
def loaded(slots):
    paths = slots.files(slots.text(range(25)), slots.text(range(25, 41)))
    ds.config.set_debug_mode(True)
    return lambda **settings: slots.dataset(InMemoryDataset, paths, **settings)


def test_an_order_lasts_until_the_next_shuffle_and_follows_the_seed(slots, loaded):
    ds.config.set_seed(1)
    dataset, twin = loaded(), loaded()
    before = dataset.take(-1)
    dataset.local_shuffle()
    twin.local_shuffle()
    first = slots.instances(dataset)
    assert first == slots.instances(dataset) == slots.instances(twin) != sorted(first) == slots.instances(before)
    assert [row[0][0] for row in first[:6]] == [27, 5, 32, 14, 13, 1]  # saved states rely on it
    dataset.local_shuffle()
    assert slots.instances(dataset) != first


@pytest.mark.parametrize(
    ("seeds", "calls", "phrase"),
    [((5489, 5489), 1, "set_seed"), ((1, 2), 1, "under seed 1"), ((1, 1), 2, "call 2 of"), ((1, 1), 0, "of the files")],
)
def test_a_state_from_another_order_is_refused(loaded, seeds, calls, phrase):
    iterators = []
    for seed, count in zip(seeds, (1, calls), strict=True):
        ds.config.set_seed(seed)
        dataset = loaded()
        for _ in range(count):
            dataset.local_shuffle()
        iterators.append(dataset.create_tuple_iterator())
    with pytest.raises(ValueError, match=phrase):
        iterators[1].load_state_dict(iterators[0].state_dict())


def test_a_state_from_other_values_is_refused(slots):
    one, other = (slots.dataset(InMemoryDataset, slots.files(slots.text([n]))).create_dict_iterator() for n in (1, 5))
    with one, other, pytest.raises(ValueError, match="checksum"):
        one.load_state_dict(other.state_dict())


def fleet(rank, gather=lambda value, _: [value] * 3):
    return SimpleNamespace(worker_num=lambda: 3, worker_index=lambda: rank, util=SimpleNamespace(all_gather=gather))


def test_ranks_get_disjoint_parts_that_change_with_each_call(slots, loaded):
    ranks, rounds = [loaded() for _ in range(3)], []
    assert (ranks[0].get_memory_data_size(), ranks[0].get_shuffle_data_size()) == (41, 0)
    for _ in range(2):
        ranks[0].global_shuffle(num_shards=3, shard_id=0)
        for rank in (1, 2):
            ranks[rank].global_shuffle(fleet(rank))
        ranks[1].local_shuffle()
        rounds.append(list(map(slots.labels, ranks)))
        assert sorted(label for part in rounds[-1] for label in part) == list(range(41))
    assert set(rounds[0][0]) != set(rounds[1][0])
    assert [each.get_shuffle_data_size() for each in ranks] == [14, 14, 13]
    assert ranks[2].get_shuffle_data_size(fleet(2)) == ranks[2].get_memory_data_size(fleet(2)) == 41
    with pytest.raises(RuntimeError, match="each must load all the files"):
        ranks[0].global_shuffle(fleet(0, lambda value, _: [value, value + 1, value]))


def test_ranks_with_files_of_their_own_add_up(slots):
    paths = slots.files(slots.text(range(5)), slots.text(range(5, 10)))
    ranks, sent = [slots.dataset(InMemoryDataset, [path]) for path in paths] + [InMemoryDataset()], []
    alone = [each.get_memory_data_size(fleet(0, lambda value, _: sent.append(value) or value)) for each in ranks]
    assert alone == [5, 5, 0]
    rounds = iter([sent[0::2], sent[1::2]])
    assert ranks[0].get_memory_data_size(fleet(0, lambda *_: next(rounds))) == 10


def test_a_refused_slots_shuffle_leaves_the_last_one_in_place(slots, loaded):
    dataset = loaded(fea_eval=True)
    dataset.slots_shuffle(["ids"])
    before = slots.instances(dataset)
    with pytest.raises(RuntimeError, match="does not exist"):
        dataset.slots_shuffle(["idz"])
    dataset.set_batch_size(5)
    assert slots.instances(dataset) == before


@pytest.mark.slow
def test_a_long_load_shows_a_bar_on_a_terminal_only_and_a_preload_never(slots):
    program = """if True:
        import sys, streamlib._base.bars
        from streamlib.slots import InMemoryDataset, Slot

        streamlib._base.bars.QUIET_SECONDS = 0.2
        dataset = InMemoryDataset()
        dataset.init(use_var=[Slot("x", "int64")], thread_num=1, pipe_command="sleep 0.4; cat")
        dataset.set_filelist(sys.argv[1:])
        dataset.load_into_memory()
        print("|", file=sys.stderr)
        dataset.preload_into_memory()
        dataset.wait_preload_done()
    """
    command = [sys.executable, "-c", program, *slots.files("1 5\n")]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b"|\n"
    loading, preloading = on_a_terminal(command).split(b"|\r\n")
    assert b"Loading slots: 1.00 instances" in loading and preloading == b""


def test_a_sampler_of_batches_outlasts_a_change_of_settings(slots, loaded):
    dataset = loaded()
    dataset.use_sampler(ds.DistributedSampler(2, 1, shuffle=False))
    dataset.set_batch_size(11)
    assert slots.labels(dataset) == [*range(11, 22), *range(33, 41)]


def test_slots_shuffle_moves_only_the_named_slots_and_undoes_the_last_call(slots, loaded):
    ds.config.set_seed(1)
    dataset = loaded()
    original = list(zip(*slots.instances(dataset), strict=True))
    with pytest.raises(RuntimeError, match="fea_eval"):
        dataset.slots_shuffle(["ids"])
    dataset.set_fea_eval(100)
    for names, same in [(["ids"], [True, False, True]), (["label", "price"], [False, True, False]), ([], [True] * 3)]:
        dataset.slots_shuffle(names)
        found = list(zip(*slots.instances(dataset), strict=True))
        assert [now == then for now, then in zip(found, original, strict=True)] == same
        assert list(map(sorted, found)) == list(map(sorted, original))


@pytest.mark.parametrize("size", [2, 0])
def test_merging_by_id(slots, size, monkeypatch):
    monkeypatch.setattr("streamlib.slots.merge.PART_ROWS", 2)
    lines = [
        "1 a 1 x 1 1 2 5 6 1 0.0",
        "1 alone 1 x 1 2 1 7 1 0",
        "1 clash 1 x 1 3 1 8 1 0",
        "1 b 1 first 1 4 1 0 1 0.5",
        "1 clash 1 x 1 3 1 9 1 0",
        "1 a 1 y 1 0 1 0 2 1.5 2.5",
        "1 b 1 second 1 5 0 1 -0.0",
    ]
    dataset = InMemoryDataset()
    declared = [*slots.SLOTS[:2], Slot("w", "float32", lod_level=1)]
    dataset.init(use_var=declared, batch_size=2, parse_content=True)
    dataset.set_merge_by_lineid(size)
    dataset.set_filelist(slots.files("\n".join(lines)))
    dataset.load_into_memory()
    with pytest.warns(ds.PipelineWarning, match="Merging dropped 1 id") as warned:
        dataset.global_shuffle()
    dataset.global_shuffle()
    merged = [("a", "x", [1], [5, 6], [1.5, 2.5]), ("b", "first", [5], [0], [0.5])]
    assert sorted(slots.instances(dataset)) == sorted(merged + [("alone", "x", [2], [7], [0])] * (size == 0))
    assert len(warned) == 1 + bool(size)


def test_preloading_and_releasing(slots):
    good, other, bad = slots.files(slots.text(range(5)), slots.text([8, 9]), "oops\n")
    dataset = slots.dataset(InMemoryDataset, [good])
    dataset.set_filelist([other])
    dataset.preload_into_memory(2)
    assert slots.labels(dataset) == [*range(5)]
    dataset.wait_preload_done()
    dataset.set_filelist([bad])
    dataset.preload_into_memory()
    with pytest.raises(ds.PipelineError, match="line 1"):
        dataset.wait_preload_done()
    with pytest.raises(RuntimeError, match="cannot change while data is loaded"):
        dataset.set_parse_ins_id(True)
    iterator = dataset.create_tuple_iterator(num_epochs=1)
    dataset.release_memory()
    assert [label for batch in iterator for (label,) in batch[0].tolist()] == [8, 9]
    assert dataset.get_memory_data_size() == 0


def test_loaded_data_is_small_and_is_not_sent_to_workers(slots):
    store = slots.dataset(InMemoryDataset, slots.files(slots.text(range(2000))))._store
    values_and_offsets = 2000 * (8 + 8 + 8) + 3000 * 8
    assert store._memory.nbytes <= 1.3 * values_and_offsets
    assert len(pickle.dumps(store)) < 2000


@pytest.mark.slow
def test_spawned_workers(slots, tmp_path):
    program = f"""
        from streamlib.slots import InMemoryDataset, Slot

        if __name__ == "__main__":
            ds.config.set_multiprocessing_start_method("spawn")
            dataset = InMemoryDataset()
            dataset.init(use_var=[Slot("x", "int64", lod_level=1)], batch_size=2, thread_num=1, pipe_command="sort")
            dataset.set_filelist([{str(slots.files("2 6 7" + chr(10) + "1 5")[0])!r}])
            dataset.load_into_memory()
            print([batch[0].tolist() for batch in dataset])
    """
    assert output_of(tmp_path, program) == "[[[5], [6, 7]]]"
