"""The two recipes of the page on language-model input, with real trainers."""

import itertools
import json
import runpy
import subprocess

import numpy as np
import torch
from test_docs import ROOT, code
from torchrun import torchrun
from transformers import LlamaConfig, LlamaForCausalLM

import streamlib as ds

EXAMPLE = ROOT / "docs/examples/pretrain.py"


def pretrain(ranks, last_step):
    arguments = ["checkpoint.pt", str(last_step), "web.jsonl=3", "code.jsonl=1"]
    with torchrun(ranks, EXAMPLE, *arguments, stdout=subprocess.PIPE) as job:
        assert (job.stdout.read(), job.wait()) == (f"saved step {last_step}\n", 0)
    return torch.load("checkpoint.pt", weights_only=True)["network"]


def test_two_ranks_that_go_on_as_three_train_as_one_process_does(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    for name, count in (("web", 90), ("code", 12)):
        texts = [random.bytes(size).hex() for size in random.integers(60, size=count)]
        (tmp_path / f"{name}.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    pretrain(2, 5)
    caches = {path: path.stat().st_mtime_ns for path in (tmp_path / "tokens").iterdir()}
    resumed = pretrain(3, 25)
    assert "Warning" not in capfd.readouterr().err
    assert len(caches) == 2 and caches == {path: path.stat().st_mtime_ns for path in (tmp_path / "tokens").iterdir()}

    example = runpy.run_path(str(EXAMPLE))
    ds.config.set_seed(0)
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Embedding(257, 16), torch.nn.Linear(16, 257))
    optimizer = torch.optim.SGD(network.parameters(), lr=0.5, momentum=0.9)
    with example["create_dataset"]({"web.jsonl": 3, "code.jsonl": 1}, 12).to_torch() as loader:
        for batch in itertools.islice(loader, 25):
            optimizer.zero_grad()
            example["loss_of"](network, batch).backward()
            optimizer.step()
    torch.testing.assert_close(resumed, dict(network.state_dict()), rtol=0, atol=1e-5)


def test_packed_chats_have_the_loss_of_the_same_chats_one_by_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "page.py").write_text(code(ROOT / "docs/recipes/language-models.md"))
    page = runpy.run_path("page.py")
    for name in ("iterator", "resumed"):
        page[name].close()
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=257, initializer_range=0.5, **sizes))

    def summed_loss(batch):
        batch.pop("segment_ids", None)
        return model(**batch, use_cache=False, num_items_in_batch=1).loss.item()

    with page["finetuning"].to_torch() as packed, page["chats"].batch(1).to_torch() as single:
        assert np.isclose(sum(map(summed_loss, packed)), sum(map(summed_loss, single)), rtol=1e-5)
