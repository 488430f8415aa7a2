"""The slots workload's lines: a label, 13 dense floats, and 26 sparse slots of 1 to 5 ids, which are 64-bit hashes."""

import numpy as np

DENSE = 13
SPARSE = 26


def write(path: str, rows: int, sparse: int, seed: int) -> None:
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


def declared(declare, sparse: int) -> list:
    """The slots, each made by `declare(name, dtype, shape, lod_level)`."""
    dense = [declare("label", "int64", [-1, 1], 0), declare("dense", "float32", [-1, DENSE], 0)]
    return dense + [declare(f"C{number}", "int64", [-1, 1], 1) for number in range(sparse)]
