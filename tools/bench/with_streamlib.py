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
    return batches(ds.ParquetDataset(job.files, num_parallel_workers=job.workers, shuffle=False), job)


def ray_map(job):
    """cpu, on a local Ray, which the untimed first batch starts."""
    ds.config.set_backend("ray")
    return cpu(job)


def tensors(dataset, columns=lambda batch: list(batch.values())):
    with dataset.to_torch() as loader:
        yield from map(columns, loader)


def indexed(source, names, job, shuffle=True):
    return ds.GeneratorDataset(source, names, shuffle=shuffle, num_parallel_workers=job.workers).batch(job.batch)


def dicts(job):
    return tensors(indexed(inputs.Dicts(job.rows), ["input_ids", "attention_mask", "label"], job))


def nested(job):
    dataset = indexed(inputs.Observations(job.rows), ["seen", "index"], job, shuffle=False)
    return tensors(dataset, lambda batch: [*batch["seen"].values(), batch["index"]])


def memmap(job):
    return tensors(indexed(inputs.Windows(job.rows, job.files[0]), ["ids"], job))


def pil(job):
    from .data_loaders import Pictures

    return tensors(indexed(Pictures(job.files), ["image", "label"], job))


def photos(job):
    source = ds.ImageFolderDataset(Path(job.files[0]).parents[1], num_parallel_workers=job.workers)
    operations = [ds.vision.Decode(min_size=256), ds.vision.Resize(256), ds.vision.CenterCrop(224)]
    return tensors(source.map(operations, "image", num_parallel_workers=job.workers).batch(job.batch))


def tar(job):
    source = ds.WebDataset(job.files, ["jpg", "cls"], num_parallel_workers=job.workers)
    return tensors(shared.augmented(job, source, ds.vision.RandomCropDecodeResize(224), "jpg").batch(job.batch))


def arrow(job):
    folders = [Path(file).parent for file in job.files]
    return tensors(ds.ArrowDataset(folders, num_parallel_workers=job.workers).batch(job.batch))


def tokens(job):
    encode = inputs.gpt2(job.files[0])

    def ids(texts, info):
        return (encode([text.item() for text in texts]),)

    source = ds.JSONLinesDataset(job.files, ["text"], num_parallel_workers=job.workers, shuffle=False)
    return tensors(source.batch(job.batch, num_parallel_workers=job.workers, per_batch_map=ids, output_columns="ids"))


def lists(job):
    return tensors(ds.ParquetDataset(job.files, num_parallel_workers=job.workers).batch(job.batch))


def jsonl(job):
    return tensors(ds.JSONLinesDataset(job.files, num_parallel_workers=job.workers, shuffle=False).batch(job.batch))


def csv_tensors(job):
    return tensors(shared.csv(job).batch(job.batch))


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
