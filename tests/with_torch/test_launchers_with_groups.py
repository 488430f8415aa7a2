"""`shard()` in real process groups, which may be made before it is called or after."""

import json

import pytest
from support import output_of, started

pytest.importorskip("torch")
pytestmark = pytest.mark.slow


def test_under_mp_spawn_the_group_decides_and_not_variables_that_count_nodes(tmp_path):
    (tmp_path / "lines").write_text("".join(f"{number}\n" for number in range(6)))
    program = """
        import json, torch, torch.distributed as dist
        def read(rows):
            return [int(row["x"]) for row in rows]
        def train(rank):
            os.sched_getaffinity = lambda pid: set(range(12))
            numbers = ds.NumpySlicesDataset({"x": np.arange(6)}, shuffle=False)
            early = numbers.shard().map(abs)
            text = ds.TextFileDataset("lines", shuffle=False).shard().map(lambda text: int(text), "text", "x")
            cached, given, halves = early.cache("cache"), numbers.shard(1, 0), text.split([3, 3])
            loader, resumed, iterator = early.to_torch(), early.to_torch(), early.create_dict_iterator()
            assert read(cached.to_torch()) == read(early.to_torch()) == list(range(6)) and len(loader) == 6
            resumed.load_state_dict({**resumed.state_dict(), "epoch": 3})

            dist.init_process_group("gloo", f"file://{os.getcwd()}/group", rank=rank, world_size=2)
            found = [read(each.to_torch()) for each in (numbers.shard(), early, text, cached, given)]
            found += [len(loader), len(early), read(loader), read(iterator), read(resumed), resumed.epoch]
            try:
                len(halves[0])
            except RuntimeError as error:
                found.append(str(error)[:7])
            json.dump([*found, ds.config.get_num_parallel_workers()], open(f"rank-{rank}", "w"))
            dist.destroy_process_group()
        if __name__ == "__main__":
            os.environ.update(WORLD_SIZE="1", RANK="0", GLOO_SOCKET_IFNAME="lo")
            torch.multiprocessing.spawn(train, nprocs=2)
    """
    output_of(tmp_path, program)
    for rank in range(2):
        dealt, run = [rank, rank + 2, rank + 4], [3 * rank, 3 * rank + 1, 3 * rank + 2]
        expected = [dealt, dealt, run, dealt, list(range(6)), 3, 3, dealt, dealt, dealt, 4, "split()", 6]
        assert json.loads((tmp_path / f"rank-{rank}").read_text()) == expected


def test_under_lightnings_own_launcher_a_loader_made_before_fit_gives_each_rank_its_shard(tmp_path):
    pytest.importorskip("lightning")
    program = """
        import json, lightning, torch
        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []
            def training_step(self, batch):
                self.seen += batch["x"].tolist()
                return self.weight.sum()
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.1)
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        loader = ds.NumpySlicesDataset({"x": np.arange(8)}, shuffle=False).shard().map(abs).batch(2).to_torch()
        trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=2, barebones=True)
        trainer.fit(model := Model(), loader)
        with open(f"rank-{trainer.global_rank}", "w") as file:
            json.dump(model.seen, file)
        trainer.strategy.barrier()
    """
    with started(tmp_path, program) as process:
        said = process.communicate(timeout=200)[1]
    assert process.returncode == 0, said
    seen = [json.loads((tmp_path / f"rank-{rank}").read_text()) for rank in range(2)]
    assert seen == [[0, 2, 4, 6] * 2, [1, 3, 5, 7] * 2]
