"""Real trainers on several ranks. Their imports are slow, so each program in trainers/ runs many scenarios."""

import json
from functools import partial
from pathlib import Path

import pytest
from torchrun import launched, torchrun

PROGRAMS = Path(__file__).parent / "trainers"
ROWS = 19
POINTS = pytest.mark.parametrize("point", ["middle", "last", "end"])
RANKS = pytest.mark.parametrize("ranks", [1, 2])


def run(program, folder, ranks=None):
    """Returns what gives a scenario's results, by rank."""
    launch = partial(torchrun, ranks) if ranks else launched
    with launch(PROGRAMS / program, folder, cwd=folder) as job:
        assert job.wait() == 0
    return lambda name: [json.loads(path.read_text()) for path in sorted(folder.glob(f"{name}.*.json"))]


@pytest.fixture(scope="module")
def lightning(tmp_path_factory):
    return run("with_lightning.py", tmp_path_factory.mktemp("lightning"))


@pytest.fixture(scope="module")
def accelerate(tmp_path_factory):
    return run("with_accelerate.py", tmp_path_factory.mktemp("accelerate"), 3)


@pytest.fixture(scope="module")
def trainer(tmp_path_factory):
    return run("with_transformers.py", tmp_path_factory.mktemp("trainer"), 2)


def orders(results):
    """By rank and epoch."""
    found = []
    for seen in (each["seen"] for each in results):
        steps = len(seen) // 3
        found.append([[row for batch in seen[at : at + steps] for row in batch["row"]] for at in (0, steps, 2 * steps)])
    return found


def check_whole(results, ranks):
    """The ranks share every epoch, in a new order, and streamlib's workers have read all of it."""
    assert len(results) == ranks and all(each["warnings"] == [] for each in results)
    assert {flag for each in results for batch in each["seen"] for flag in batch["in_worker"]} == {True}
    epochs = [[row for rank in epoch for row in rank] for epoch in zip(*orders(results), strict=True)]
    assert all(set(rows) == set(range(ROWS)) and len(rows) < ROWS + 2 * ranks for rows in epochs)
    assert len(set(map(tuple, epochs))) == 3


def check_resumed(whole, resumed, done):
    assert len(whole) == len(resumed) > 0
    for first, later in zip(whole, resumed, strict=True):
        assert [batch["row"] for batch in later["seen"]] == [batch["row"] for batch in first["seen"][done:]]
        assert later["seen"] == first["seen"][done:] != []
        assert (later["weight"], later["warnings"]) == (first["weight"], [])


@RANKS
@pytest.mark.parametrize("kind", ["DataLoader", "persistent", "pipeline", "stream"])
def test_lightning_trains(lightning, kind, ranks):
    check_whole(lightning(f"{kind}-{ranks}-whole"), ranks)


@RANKS
def test_lightning_gets_torchs_order_from_a_dataloader(lightning, ranks):
    assert orders(lightning(f"DataLoader-{ranks}-whole")) == orders(lightning(f"torch-{ranks}-whole"))


@POINTS
@RANKS
@pytest.mark.parametrize(
    "kind", ["DataLoader", "persistent", "limited-DataLoader", "pipeline", "limited", "validated", "stream"]
)
def test_lightning_resumes(lightning, kind, ranks, point):
    steps = 3 if "limited" in kind else 10 // ranks
    done = steps + 2 if point == "middle" else steps * 2
    check_resumed(lightning(f"{kind}-{ranks}-whole"), lightning(f"{kind}-{ranks}-{point}"), done)


@POINTS
@pytest.mark.parametrize("kind", ["iterable", "sized", "stateful", "stateful-pipeline", "stateful-validated"])
def test_lightning_resumes_a_stream(lightning, kind, point):
    check_resumed(lightning(f"{kind}-1-whole"), lightning(f"{kind}-1-{point}"), 6 if point == "middle" else 8)


def test_lightning_reloads_a_pipeline_without_a_length_in_its_own_epoch(lightning):
    assert lightning("stream-reloaded") == lightning("stream-1-whole")


@pytest.mark.parametrize("kind", ["pipeline", "stateful-pipeline"])
def test_lightning_goes_on_where_max_steps_has_stopped_it(lightning, kind):
    (whole,), (extended,) = lightning(f"{kind}-1-whole"), lightning(f"extended-{kind}")
    rows = [batch["row"] for batch in extended["seen"]]
    assert len(rows) > 5 and rows == [batch["row"] for batch in whole["seen"][2 : 2 + len(rows)]]


@pytest.mark.parametrize("kind", ["DataLoader", "stream"])
def test_lightning_takes_a_checkpoint_that_was_saved_with_torchs_loader(lightning, kind):
    (middle,), (end,) = (lightning(f"from-torch-{kind}-{point}") for point in ("middle", "end"))
    (warning,) = middle["warnings"]
    assert "has no state of this loader" in warning and end["warnings"] == []
    assert sorted(row for batch in end["seen"] for row in batch["row"]) == list(range(ROWS))
    assert kind != "stream" or end["seen"] == lightning("stream-1-whole")[0]["seen"][10:20]


@RANKS
def test_lightnings_limit_and_reloading_keep_a_pipelines_epochs(lightning, ranks):
    whole = lightning(f"pipeline-{ranks}-whole")
    assert lightning(f"reloaded-{ranks}-whole") == lightning(f"validated-{ranks}-whole") == whole
    assert orders(lightning(f"limited-{ranks}-whole")) == [[rows[:6] for rows in rank] for rank in orders(whole)]


def test_a_pipeline_without_a_shard_says_so_once_among_several_ranks(lightning):
    assert [each["warnings"] for each in lightning("unsharded-1-whole")] == [[]]
    (first,), (second,) = (each["warnings"] for each in lightning("unsharded-2-whole"))
    assert first == second and "each of the 2 ranks gets all of its rows" in first


@pytest.mark.parametrize("kind", ["DataLoader", "pipeline"])
def test_accelerate_trains(accelerate, kind):
    check_whole(accelerate(f"{kind}-whole"), 3)


def test_accelerate_and_trainer_get_torchs_order_and_only_the_patch_changes_their_loader(accelerate, trainer):
    for results in (accelerate, trainer):
        assert orders(results("DataLoader-whole")) == orders(results("torch-whole"))
        assert not any(results("torch-whole")[0]["seen"][0]["in_worker"])


@POINTS
@pytest.mark.parametrize("kind", ["DataLoader", "pipeline", "skipped", "skipped-patched", "registered"])
def test_accelerate_resumes(accelerate, kind, point):
    check_resumed(accelerate(f"{kind}-whole"), accelerate(f"{kind}-{point}"), 6 if point == "middle" else 8)


@POINTS
def test_accelerate_resumes_a_stream_that_one_rank_reads_for_all(accelerate, point):
    check_resumed(accelerate("dispatched-whole"), accelerate(f"dispatched-{point}"), 6 if point == "middle" else 8)


def test_accelerate_steps_at_the_end_of_a_pipelines_epoch(accelerate):
    assert [each["stepped"] for each in accelerate("accumulated")] == [[False, False, True, True] * 3] * 3


@pytest.mark.parametrize("patch", ["patched", "unpatched"])
@pytest.mark.parametrize("case", [2, 12, 13, 16, 17, "file", "file-by-one", "filter", "stream"])
def test_gather_for_metrics_has_no_padding_or_says_so(accelerate, patch, case):
    rows = case if isinstance(case, int) else 16
    results = accelerate(f"{patch}-{case}")
    assert len(results) == 3
    for each in results:
        assert each["rows"] == each["objects"] and set(each["rows"]) == set(range(rows))
        if case == "stream" or (patch == "unpatched" and case in (16, "filter", "file-by-one")):
            (warning,) = each["warnings"]
            assert ("a source with a length" if case == "stream" else "patch_accelerate()") in warning
        else:
            assert (len(each["rows"]), each["warnings"]) == (rows, [])


@pytest.mark.parametrize("kind", ["DataLoader", "persistent", "pipeline", "accumulated"])
def test_trainer_trains(trainer, kind):
    check_whole(trainer(f"{kind}-whole"), 2)
    assert trainer(f"{kind}-whole")[0]["steps"] == (9 if kind == "accumulated" else 15)


@POINTS
@pytest.mark.parametrize("kind", ["DataLoader", "persistent", "pipeline", "accumulated"])
def test_trainer_resumes(trainer, kind, point):
    done = {"middle": 7 if kind == "accumulated" else 6, "last": 9, "end": 10}[point]
    check_resumed(trainer(f"{kind}-whole"), trainer(f"{kind}-{point}"), done)


@pytest.mark.parametrize("name", ["evaluated", "evaluated-patched"])
def test_trainer_evaluates_each_row_of_a_pipeline_once(trainer, name):
    assert [sorted(each["rows"]) for each in trainer(name)] == [list(range(15))] * 2
