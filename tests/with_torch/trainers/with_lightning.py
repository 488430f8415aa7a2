"""Lightning on one rank, and then on two, which its own launcher starts."""

import os

import lightning
import torch
from common import BATCH, COLUMNS, FOLDER, Model, Rows, ds, pipeline, plain, record
from lightning.pytorch.callbacks import ModelCheckpoint


def stream():
    ds.config.set_seed(5)
    rows = ds.GeneratorDataset(lambda: map(Rows().__getitem__, range(19)), COLUMNS, num_parallel_workers=None)
    return rows.shuffle(8).shard().batch(BATCH)


class Stream(torch.utils.data.IterableDataset):
    """Each epoch has other rows, which only its state tells."""

    at = epoch = 0

    def __iter__(self):
        while self.at < 8:
            self.at += 1
            yield {"row": self.epoch * 8 + self.at, "noise": 0.5, "in_worker": False}
        self.at, self.epoch = 0, self.epoch + 1

    def state_dict(self):
        return {"at": self.at, "epoch": self.epoch}

    def load_state_dict(self, state):
        vars(self).update(state)


class Shuffled(torch.utils.data.IterableDataset):
    def __iter__(self):
        return map(Rows().__getitem__, torch.randperm(8).tolist())


class SizedShuffled(Shuffled):
    def __len__(self):
        return 8


LOADERS = {
    "torch": lambda: torch.utils.data.DataLoader(Rows(), BATCH, shuffle=True, num_workers=1),
    "DataLoader": lambda: ds.DataLoader(Rows(), BATCH, shuffle=True, num_workers=1),
    "persistent": lambda: ds.DataLoader(Rows(), BATCH, shuffle=True, num_workers=1, persistent_workers=True),
    "pipeline": lambda: pipeline().to_torch(),
    "stream": lambda: stream().to_torch(),
    "iterable": lambda: ds.DataLoader(Shuffled(), BATCH, num_workers=1),
    "sized": lambda: ds.DataLoader(SizedShuffled(), BATCH),
    "stateful": lambda: ds.DataLoader(Stream(), BATCH),
    "stateful-pipeline": lambda: ds.GeneratorDataset(Stream(), COLUMNS).batch(BATCH).to_torch(),
    "unsharded": lambda: ds.GeneratorDataset(Rows(), COLUMNS).batch(BATCH).to_torch(),
}


class Module(lightning.LightningModule):
    def __init__(self, kind):
        super().__init__()
        self.model, self.kind, self.seen = Model(), kind, []

    def train_dataloader(self):
        return LOADERS[self.kind]()

    def val_dataloader(self):
        return pipeline(shuffle=False).to_torch()

    def training_step(self, batch):
        self.seen.append(plain(batch) | {"epoch": self.current_epoch})
        return self.model(batch)

    def validation_step(self, batch):
        self.model(batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def fit(kind, ranks, checkpoint=None, saves_to=None, **arguments):
    lightning.seed_everything(1, workers=True, verbose=False)
    callbacks = saves_to and [
        ModelCheckpoint(saves_to, "{step}", every_n_train_steps=1, save_top_k=-1),
        ModelCheckpoint(saves_to, "{epoch}", save_top_k=-1),
    ]
    trainer = lightning.Trainer(
        accelerator="cpu", devices=ranks, strategy="ddp" if ranks > 1 else "auto", logger=False,
        callbacks=callbacks, enable_checkpointing=bool(saves_to), enable_progress_bar=False, enable_model_summary=False,
        **{"limit_val_batches": 0, "max_epochs": 3} | arguments,
    )  # fmt: skip
    trainer.fit(module := Module(kind), ckpt_path=checkpoint)
    return {"seen": module.seen, "weight": module.model.weight.item()}


def with_resumes(name, kind, ranks, steps, **arguments):
    name = f"{name}-{ranks}"
    record(f"{name}-whole", fit, kind, ranks, saves_to=FOLDER / name, **arguments)
    for point, file in {"middle": f"step={steps + 2}", "last": f"step={steps * 2}", "end": "epoch=1"}.items():
        record(f"{name}-{point}", fit, kind, ranks, FOLDER / name / f"{file}.ckpt", **arguments)


def scenarios(ranks):
    for kind in ("DataLoader", "persistent", "pipeline", "stream"):
        with_resumes(kind, kind, ranks, 10 // ranks)
    record(f"torch-{ranks}-whole", fit, "torch", ranks)
    with_resumes("limited", "pipeline", ranks, 3, limit_train_batches=3)
    with_resumes("validated", "pipeline", ranks, 10 // ranks, limit_val_batches=2)
    with_resumes("limited-DataLoader", "DataLoader", ranks, 3, limit_train_batches=3)
    record(f"reloaded-{ranks}-whole", fit, "pipeline", ranks, reload_dataloaders_every_n_epochs=1)
    record(f"unsharded-{ranks}-whole", fit, "unsharded", ranks)


def scenarios_of_one_rank():
    for kind in ("iterable", "sized", "stateful", "stateful-pipeline"):
        with_resumes(kind, kind, 1, 4)
    with_resumes("stateful-validated", "stateful", 1, 4, limit_val_batches=1, val_check_interval=2)
    record("stream-reloaded", fit, "stream", 1, reload_dataloaders_every_n_epochs=1)
    for kind in ("pipeline", "stateful-pipeline"):
        fit(kind, 1, saves_to=FOLDER / f"stopped-{kind}", max_steps=2)
        record(f"extended-{kind}", fit, kind, 1, FOLDER / f"stopped-{kind}" / "epoch=0.ckpt", max_steps=12)
    fit("torch", 1, saves_to=FOLDER / "torch", max_epochs=1)
    for kind in ("DataLoader", "stream"):
        for point, file in {"middle": "step=2", "end": "epoch=0"}.items():
            record(f"from-torch-{kind}-{point}", fit, kind, 1, FOLDER / "torch" / f"{file}.ckpt", max_epochs=2)


if __name__ == "__main__":
    if "LOCAL_RANK" not in os.environ:
        scenarios(1)
        scenarios_of_one_rank()
    scenarios(2)
