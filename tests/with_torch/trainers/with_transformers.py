"""Hugging Face's Trainer, on the ranks that torchrun has started."""

import torch
import transformers
from common import BATCH, FOLDER, Rows, ds, leave_group, pipeline, plain, record

CONFIG = dict(vocab_size=32, n_positions=2, n_embd=4, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0)
DROPOUTS = ["embd_pdrop", "attn_pdrop", "resid_pdrop"]


class Model(transformers.GPT2LMHeadModel):
    """It has dropout, so its weights show whether the loader has disturbed torch's generator."""

    def forward(self, row, noise, in_worker, labels=None):
        self.seen += [plain({"row": row, "noise": noise, "in_worker": in_worker})] * self.training
        ids = torch.stack([row, (noise * 32).long() if self.training else row], 1)
        return {"loss": super().forward(ids, labels=ids).loss, "row": row}


class PipelineTrainer(transformers.Trainer):
    def get_train_dataloader(self):
        return self.train_dataset.to_torch()

    def get_eval_dataloader(self, eval_dataset=None):
        return self.eval_dataset.to_torch()


def trainer_of(kind, name, **arguments):
    transformers.set_seed(1)
    # Workers that persist draw their seed from torch's generator once in each run, which would shift the dropout.
    dropout = {name: 0.1 * ("dataloader_persistent_workers" not in arguments) for name in DROPOUTS}
    (model := Model(transformers.GPT2Config(**CONFIG, **dropout))).seen = []
    options = transformers.TrainingArguments(
        FOLDER / name, use_cpu=True, num_train_epochs=3, per_device_train_batch_size=BATCH, learning_rate=0.01,
        per_device_eval_batch_size=3, dataloader_num_workers=1, dataloader_pin_memory=False, save_steps=1,
        disable_tqdm=True, logging_strategy="no", report_to=[], ddp_backend="gloo", **arguments,
    )  # fmt: skip
    if kind == "pipeline":
        return PipelineTrainer(model, options, train_dataset=pipeline(), eval_dataset=pipeline(15, 3, shuffle=False))
    return transformers.Trainer(model, options, train_dataset=Rows(), eval_dataset=Rows(15))


def train(kind, name, step=None, **arguments):
    trainer = trainer_of(kind, name, save_strategy="no" if step else "steps", **arguments)
    trainer.train(step and str(FOLDER / name / f"checkpoint-{step}"))
    weight = trainer.model.transformer.wte.weight.tolist()
    return {"seen": trainer.model.seen, "weight": weight, "steps": trainer.state.global_step}


def with_resumes(kind, name, steps, **arguments):
    """Trainer's checkpoint at an epoch's last step is also that of its end."""
    for point, step in {"whole": None, "middle": steps + 1, "last": steps * 2 - 1, "end": steps * 2}.items():
        record(f"{name}-{point}", train, kind, name, step, **arguments)


def evaluate(kind):
    trainer, rows = trainer_of(kind, "evaluate", label_names=["row"]), []
    trainer.compute_metrics = lambda found: rows.extend(found.label_ids.tolist()) or {}
    return {"loss": trainer.evaluate()["eval_loss"], "rows": rows}


if __name__ == "__main__":
    record("torch-whole", train, "dataset", "torch")
    with_resumes("pipeline", "pipeline", 5)
    record("evaluated", evaluate, "pipeline")
    ds.patch_accelerate()
    record("evaluated-patched", evaluate, "pipeline")
    with_resumes("pipeline", "accumulated", 3, gradient_accumulation_steps=2)
    with_resumes("dataset", "DataLoader", 5)
    with_resumes("dataset", "persistent", 5, dataloader_persistent_workers=True)
    leave_group()
