"""tf.data, parsing a batch at a time."""

import tensorflow as tf

from .inputs import CSV_DEFAULTS


def parsed(records, job, parse):
    dataset = records.batch(job.batch).map(parse, num_parallel_calls=tf.data.AUTOTUNE)
    return dataset.prefetch(tf.data.AUTOTUNE).as_numpy_iterator()


def lines_of(job):
    return tf.data.Dataset.from_tensor_slices(job.files).flat_map(lambda path: tf.data.TextLineDataset(path).skip(1))


def csv(job):
    return parsed(lines_of(job), job, lambda lines: tuple(tf.io.decode_csv(lines, CSV_DEFAULTS)))


def quoted(job):
    return parsed(lines_of(job).shuffle(10_000), job, lambda lines: tuple(tf.io.decode_csv(lines, [0, "", ""])))


def tfrecord(job):
    kinds = {"floats": ([16], tf.float32), "ids": ([128], tf.int64), "label": ([1], tf.int64)}
    features = {name: tf.io.FixedLenFeature(*kind) for name, kind in kinds.items()}
    return parsed(
        tf.data.TFRecordDataset(job.files), job, lambda records: tuple(tf.io.parse_example(records, features).values())
    )
