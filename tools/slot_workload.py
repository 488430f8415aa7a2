"""The benchmark's slots workload: load slot files, shuffle them, and go through one epoch of batches.

A line has a label, 13 dense floats, and 26 sparse slots of 1 to 5 ids. The ids are 64-bit hashes, as in real data.
"""

import os

ROWS = 200_000
FILES = 4
DENSE = 13
SPARSE = 26
BATCH = 512


def files(folder) -> list[str]:
    """The input files, which are written if they are not there yet."""
    paths = [os.path.join(folder, f"slots-{number}.txt") for number in range(FILES)]
    for number, path in enumerate(paths):
        if not os.path.exists(path):
            write(f"{path}.part", ROWS // FILES, SPARSE, seed=number)
            os.replace(f"{path}.part", path)
    return paths


def write(path: str, rows: int, sparse: int, seed: int) -> None:
    import numpy as np

    random = np.random.RandomState(seed)
    with open(path, "w") as file:
        for _ in range(rows):
            counts = random.randint(1, 6, sparse).tolist()
            ids = random.randint(1, 2**64, sum(counts), np.uint64).tolist()
            tokens = [1, random.randint(2), DENSE, *random.random(DENSE).round(6).tolist()]
            for count in counts:
                tokens += [count, *ids[-count:]]
                del ids[-count:]
            file.write(" ".join(map(str, tokens)) + "\n")


def declared(declare, sparse: int = SPARSE) -> list:
    """The slots, each made by `declare(name, dtype, shape, lod_level)`."""
    dense = [declare("label", "int64", [-1, 1], 0), declare("dense", "float32", [-1, DENSE], 0)]
    return dense + [declare(f"C{number}", "int64", [-1, 1], 1) for number in range(sparse)]


def with_streamlib(folder):
    """Yields a list of arrays for each batch: the labels, the floats, and each sparse slot's ids."""
    from streamlib.slots import InMemoryDataset, Slot

    dataset = InMemoryDataset()
    dataset.init(batch_size=BATCH, use_var=declared(Slot))
    dataset.set_filelist(files(folder))
    dataset.load_into_memory()
    dataset.local_shuffle()
    for label, dense, *sparse in dataset.create_tuple_iterator(num_epochs=1, output_numpy=True):
        yield [label, dense, *(slot.values for slot in sparse)]


def with_paddle(folder):
    """Yields the same list of arrays, but a sparse slot's ids have the shape (total, 1).

    Paddle's datasets cannot be iterated, so this reads through `DataLoader.from_dataset`, with a reader for each core.
    That needs the older graph mode, which is also the only one that has sparse slots.
    """
    os.environ["FLAGS_enable_pir_api"] = "0"  # noqa: SIM112
    import numpy as np
    import paddle

    paddle.enable_static()
    cores = min(len(os.sched_getaffinity(0)), FILES)
    with paddle.static.program_guard(paddle.static.Program()):
        slots = declared(lambda name, dtype, shape, level: paddle.static.data(name, shape, dtype, level))
    dataset = paddle.distributed.InMemoryDataset()
    dataset.init(batch_size=BATCH, thread_num=cores, use_var=slots)
    dataset.set_filelist(files(folder))
    dataset.load_into_memory()
    dataset.local_shuffle()
    loader = paddle.base.io.DataLoader.from_dataset(dataset, [paddle.CPUPlace()] * cores, drop_last=False)
    for batches in loader:
        for batch in batches:
            yield [np.asarray(batch[slot.name]) for slot in slots]
