"""A loop of accelerate's, on the ranks that torchrun has started."""

import accelerate
import torch
from accelerate.utils import DataLoaderConfiguration, set_seed
from common import BATCH, COLUMNS, FOLDER, Model, Rows, ds, leave_group, pipeline, plain, record

STEPS = 4  # in an epoch, on three ranks


class Stream(torch.utils.data.IterableDataset):
    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        return map(Rows().__getitem__, range(self.epoch, self.epoch + 3 * STEPS * BATCH))


def train(kind, name, resume=None, skips=False, accumulate=1):
    """A resume is from a number of steps. The loader's place is its own state, or else is skipped to."""
    set_seed(1)
    options = DataLoaderConfiguration(use_seedable_sampler=True)
    accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=accumulate, dataloader_config=options)
    if kind == "stream":
        loader = ds.DataLoader(Stream(), BATCH, num_workers=1)
    else:
        loader = pipeline().to_torch() if kind == "pipeline" else kind(Rows(), BATCH, shuffle=True, num_workers=1)
    model = Model()
    model, optimizer, loader = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1), loader)
    if registered := kind is not torch.utils.data.DataLoader and not skips:
        accelerator.register_for_checkpointing(loader)
    first, done = 0, 0
    if resume:
        accelerator.load_state(FOLDER / f"{name}-{resume}")
        first, done = {"middle": (1, 2), "last": (1, STEPS), "end": (2, 0)}[resume]
    counts_epochs = registered and kind != "pipeline"  # a prepared loader does, and is at its next after its last batch
    if counts_epochs and resume == "last":
        first, done = 2, 0

    def save(point):
        if not resume:
            accelerator.save_state(FOLDER / f"{name}-{point}")
            accelerator.wait_for_everyone()

    seen, stepped = [], []
    for epoch in range(first, 3):
        if not counts_epochs:
            loader.set_epoch(epoch)
        batches = accelerator.skip_first_batches(loader, done) if skips and done else loader
        for step, batch in enumerate(batches, done + 1):
            with accelerator.accumulate(model):
                accelerator.backward(model(batch))
                optimizer.step()
                optimizer.zero_grad()
            seen.append(plain(batch) | {"epoch": epoch})
            stepped.append(accelerator.sync_gradients)
            if epoch == 1 and step in (2, STEPS):
                save("middle" if step == 2 else "last")
        done = 0
        if epoch == 1:
            save("end")
    return {"seen": seen, "stepped": stepped, "weight": accelerator.unwrap_model(model).weight.item()}


def gathered(dataset):
    accelerator, rows, objects = accelerate.Accelerator(cpu=True), [], []
    for batch in accelerator.prepare(dataset.to_torch()):
        rows += accelerator.gather_for_metrics({"row": batch["row"]})["row"].tolist()
        objects += accelerator.gather_for_metrics(batch["row"].tolist())
    return {"rows": rows, "objects": objects}


def gathers(name):
    for rows in (2, 12, 13, 16, 17):
        record(f"{name}-{rows}", gathered, pipeline(rows))
    (lines := FOLDER / f"lines-{accelerate.PartialState().process_index}").write_text("\n".join(map(str, range(16))))
    numbers = ds.TextFileDataset(lines, shuffle=False).shard().map(int, "text", "row")
    record(f"{name}-file", gathered, numbers.batch(4))
    record(f"{name}-file-by-one", gathered, numbers.batch(1))  # its padding takes two steps
    even = ds.GeneratorDataset(Rows(32), COLUMNS).filter(lambda row: row < 16, "row")
    record(f"{name}-filter", gathered, even.shard().batch(2))
    record(f"{name}-stream", gathered, ds.GeneratorDataset(lambda: iter(range(16)), "row").shard().batch(2))


def with_resumes(kind, name, **arguments):
    for point in (None, "middle", "last", "end"):
        record(f"{name}-{point or 'whole'}", train, kind, name, point, **arguments)


if __name__ == "__main__":
    record("torch-whole", train, torch.utils.data.DataLoader, "torch")
    with_resumes("pipeline", "pipeline")
    with_resumes("pipeline", "skipped", skips=True)
    record("accumulated", train, "pipeline", "accumulated", accumulate=3)
    gathers("unpatched")
    ds.patch_accelerate()
    ds.patch_accelerate()
    gathers("patched")
    with_resumes("pipeline", "skipped-patched", skips=True)
    with_resumes(ds.DataLoader, "DataLoader", skips=True)
    with_resumes(ds.DataLoader, "registered")
    with_resumes("stream", "dispatched")
    leave_group()
