"""pyarrow's batch reader, in the trainer's own process. Slicing large batches is faster than asking for small ones."""

from pyarrow.parquet import ParquetFile


def parquet(job):
    for path in job.files:
        for table in ParquetFile(path).iter_batches(64 * job.batch, use_threads=job.workers > 0):
            columns = [column.to_numpy() for column in table.columns]
            for first in range(0, len(table), job.batch):
                yield [column[first : first + job.batch] for column in columns]
