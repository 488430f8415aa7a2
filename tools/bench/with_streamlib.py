"""streamlib, through its public API and with its defaults, but for a seed."""

from pathlib import Path

import streamlib as ds

from . import inputs
from .pipelines import Pipelines, batches
from .slots import SPARSE, declared

ds.config.set_seed(1)
shared = Pipelines(ds)
big, tiny, cpu, cifar, jpeg, csv, tfrecord = map(
    shared.loader, ["big", "tiny", "cpu", "cifar", "jpeg", "csv", "tfrecord"]
)
mindrecord = shared.loader("mindrecord")


def slots(job):
    dataset = ds.slots.InMemoryDataset()
    dataset.init(batch_size=job.batch, use_var=declared(ds.slots.Slot, SPARSE))
    dataset.set_filelist(job.files)
    dataset.load_into_memory()
    dataset.local_shuffle()
    for label, dense, *sparse in dataset.create_tuple_iterator(num_epochs=1, output_numpy=True):
        yield [label, dense, *(slot.values for slot in sparse)]


def parquet(job):
    return batches(ds.ParquetDataset(job.files, shuffle=False), job)


def ray_map(job):
    """cpu, on a local Ray, which the untimed first batch starts."""
    ds.config.set_backend("ray")
    return cpu(job)


def dicts(job):
    names = ["input_ids", "attention_mask", "label"]
    with (
        ds.GeneratorDataset(inputs.Dicts(job.rows), names, num_parallel_workers=None)
        .batch(job.batch)
        .to_torch() as loader
    ):
        yield from (list(batch.values()) for batch in loader)


def nested(job):
    source = ds.GeneratorDataset(
        inputs.Observations(job.rows), ["seen", "index"], shuffle=False, num_parallel_workers=None
    )
    with source.batch(job.batch).to_torch() as loader:
        yield from ([*batch["seen"].values(), batch["index"]] for batch in loader)


def photos(job):
    source = ds.ImageFolderDataset(Path(job.files[0]).parents[1])
    operations = [ds.vision.Decode(min_size=256), ds.vision.Resize(256), ds.vision.CenterCrop(224)]
    with source.map(operations, "image").batch(job.batch).to_torch() as loader:
        yield from (list(batch.values()) for batch in loader)


def tar(job):
    source = ds.WebDataset(job.files, ["jpg", "cls"])
    dataset = shared.augmented(job, source, ds.vision.RandomCropDecodeResize(224), "jpg")
    with dataset.batch(job.batch).to_torch() as loader:
        yield from (list(batch.values()) for batch in loader)


def arrow(job):
    with ds.ArrowDataset([Path(file).parent for file in job.files]).batch(job.batch).to_torch() as loader:
        yield from (list(batch.values()) for batch in loader)


def pack(job, method="concat"):
    return batches(ds.ArrowDataset(job.files).pack(inputs.PACKED_LENGTH, "input_ids", method=method), job)


def pack_best_fit(job):
    return pack(job, "best_fit")


def unbatched(job):
    return shared.tiny(job).create_tuple_iterator(num_epochs=1, output_numpy=True)


def quoted(job):
    return batches(ds.CSVDataset(job.files, column_defaults=[0, "", ""]), job)


def lines(job):
    dataset = ds.TextFileDataset(job.files, shuffle=False).map(lambda line: inputs.word_lengths(line.item()))
    return dataset.padded_batch(job.batch, pad_info={}).create_tuple_iterator(num_epochs=1, output_numpy=True)


def filtered(job):
    return batches(shared.tiny(job).filter(lambda label: int(label) > 0, "y"), job)


def generator(job):
    return batches(ds.GeneratorDataset(lambda: inputs.generate(job.rows), ["x", "y"]), job)


def one_worker(job):
    """tiny, with the source left at its default of one worker."""
    return batches(shared.ready(job._replace(workers=1)).map(inputs.double, "x"), job)


def second_epoch(job):
    return batches(shared.cpu(job), job, epochs=2)
