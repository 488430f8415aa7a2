"""The pipelines that streamlib and MindSpore both run, with only the import changed."""

from pathlib import Path

from .inputs import CSV_DEFAULTS, MEAN, STD, Ready, double, spin


class Pipelines:
    def __init__(self, ds, **in_processes) -> None:
        self.ds, self.in_processes = ds, in_processes

    def ready(self, job, shape=(16,)):
        return self.ds.GeneratorDataset(
            Ready(job.rows, shape), ["x", "y"], num_parallel_workers=job.workers, shuffle=False
        )

    def mapped(self, job, function):
        return self.ready(job).map(function, "x", num_parallel_workers=job.workers, **self.in_processes)

    def big(self, job):
        return self.ready(job, (3, 224, 224))

    def tiny(self, job):
        return self.mapped(job, double)

    def cpu(self, job):
        return self.mapped(job, spin)

    def augmented(self, job, source, first, column="image"):
        vision = self.ds.vision
        operations = [first, vision.RandomHorizontalFlip(), vision.Normalize(MEAN, STD), vision.HWC2CHW()]
        return source.map(operations, column, num_parallel_workers=job.workers)

    def cifar(self, job):
        source = self.ds.Cifar10Dataset(str(Path(job.files[0]).parent), num_parallel_workers=job.workers)
        return self.augmented(job, source, self.ds.vision.RandomCrop(32, 4))

    def jpeg(self, job):
        source = self.ds.ImageFolderDataset(str(Path(job.files[0]).parents[1]), num_parallel_workers=job.workers)
        return self.augmented(job, source, self.ds.vision.RandomCropDecodeResize(224))

    def csv(self, job):
        return self.ds.CSVDataset(job.files, ",", CSV_DEFAULTS, num_parallel_workers=job.workers, shuffle=False)

    def tfrecord(self, job):
        return self.ds.TFRecordDataset(job.files, num_parallel_workers=job.workers, shuffle=False)

    def mindrecord(self, job):
        return self.ds.MindDataset(job.files, num_parallel_workers=job.workers)

    def loader(self, name):
        return lambda job: batches(getattr(self, name)(job), job)


def batches(dataset, job, epochs=1):
    return dataset.batch(job.batch).create_tuple_iterator(num_epochs=epochs, output_numpy=True)
