"""From raw Criteo-style lines, through a generator, the slot check and a shuffle, to batches.

    python docs/examples/criteo.py FOLDER

A raw line has a label, 13 counts and 26 categories, separated by tabs. Any but the label may be empty.
The program makes such lines up, and writes them to day_0.txt and day_1.txt in FOLDER.
"""

import math
import random
import sys
import zlib
from pathlib import Path

import streamlib
from streamlib.slots import InMemoryDataset, MultiSlotDataGenerator, Slot, check_slots

COUNTS, CATEGORIES = 13, 26

SLOTS = [
    Slot("label", "int64"),
    Slot("counts", "float32", [COUNTS]),
    *[Slot(f"C{number}", "int64", lod_level=1) for number in range(1, CATEGORIES + 1)],
]


class Criteo(MultiSlotDataGenerator):
    def generate_sample(self, line):
        def instances():
            label, *fields = line.rstrip("\r\n").split("\t")
            counts = [math.log1p(max(int(field or 0), 0)) for field in fields[:COUNTS]]
            ids = [[zlib.crc32(f"{place}:{field}".encode())] for place, field in enumerate(fields[COUNTS:])]
            yield list(zip([slot.name for slot in SLOTS], [[int(label)], counts, *ids], strict=True))

        return instances


def write_raw(path, lines):
    draw = random.Random(path.name)
    with open(path, "w") as file:
        for _ in range(lines):
            counts = [draw.choice(["", draw.randrange(-1, 500)]) for _ in range(COUNTS)]
            categories = [draw.choice(["", f"{draw.getrandbits(32):08x}"]) for _ in range(CATEGORIES)]
            print(draw.randrange(2), *counts, *categories, sep="\t", file=file)


def main(folder):
    Path(folder).mkdir(parents=True, exist_ok=True)
    files = [Path(folder) / f"day_{day}.txt" for day in range(2)]
    for path in files:
        write_raw(path, 300)
    check_slots(SLOTS, Criteo(), files[0])

    streamlib.config.set_seed(1)
    dataset = InMemoryDataset()
    dataset.init(batch_size=256, use_var=SLOTS, pipe_command=Criteo())
    dataset.set_filelist(files)
    dataset.load_into_memory()
    print(f"loaded {dataset.get_memory_data_size()} instances")

    for epoch in range(2):
        dataset.local_shuffle()
        for batch in dataset.create_dict_iterator(num_epochs=1, output_numpy=True):
            ids = batch["C1"]  # ids.values and ids.offsets are what an embedding bag takes
            print(f"epoch {epoch}: counts {batch['counts'].shape}, {len(ids.values)} ids in C1, first {ids[0]}")
    dataset.release_memory()


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else sys.exit(__doc__))
