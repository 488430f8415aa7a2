"""The benchmark's inputs: synthetic, seeded, and written once. A larger scale links to the same files again."""

import io
import json
import os
import struct
import tarfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

CPUS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
FILES = 4
SPIN_STEPS = 7000  # about 0.3 ms of pure Python
MEAN, STD = [123.7, 116.3, 103.5], [58.4, 57.1, 57.4]
PACKED_LENGTH = 2048
CSV_DEFAULTS = [0] + [0.0] * 13 + [0] * 26


@cache
def ready_arrays(shape: tuple[int, ...]) -> list[np.ndarray]:
    return list(np.random.default_rng(0).random((64, *shape), np.float32))


class Ready:
    """An indexable source of arrays that are there already, each with a label."""

    def __init__(self, rows: int, shape: tuple[int, ...] = (16,)) -> None:
        self.rows, self.arrays = rows, ready_arrays(shape)

    def __len__(self) -> int:
        return self.rows

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        return self.arrays[index % 64], index % 10


class Mapped(Ready):
    def __init__(self, rows, function):
        super().__init__(rows)
        self.function = function

    def __getitem__(self, index):
        return self.function(self.arrays[index % 64]), index % 10


class Windows:
    """Stretches of 1,024 tokens in a mapped file, as a language model is trained on."""

    def __init__(self, rows: int, path: str) -> None:
        self.rows, self.tokens = rows, np.memmap(path, np.uint16, "r")

    def __len__(self) -> int:
        return self.rows

    def __getitem__(self, index: int) -> np.ndarray:
        start = index * 256 % (len(self.tokens) - 1024)
        return self.tokens[start : start + 1024].astype(np.int64)


class Dicts:
    """What a tokenised data set holds: two arrays of 128 ids, and a label."""

    def __init__(self, rows: int) -> None:
        self.rows, self.ids = rows, np.random.default_rng(0).integers(0, 30_000, (2, 1024, 128))

    def __len__(self) -> int:
        return self.rows

    def __getitem__(self, index: int) -> dict:
        return {
            "input_ids": self.ids[0, index % 1024],
            "attention_mask": self.ids[1, index % 1024],
            "label": index % 10,
        }


class Observations:
    """What a robot's log holds: a dict of arrays, beside the row's number."""

    def __init__(self, rows: int) -> None:
        self.rows, self.depths, self.states = rows, ready_arrays((96, 96)), ready_arrays((14,))
        self.cameras = np.random.default_rng(0).integers(0, 256, (64, 3, 96, 96), np.uint8)

    def __len__(self) -> int:
        return self.rows

    def __getitem__(self, index: int) -> tuple[dict, int]:
        at = index % 64
        return {"camera": self.cameras[at], "depth": self.depths[at], "state": self.states[at]}, index


def generate(rows: int):
    arrays = ready_arrays((16,))
    for index in range(rows):
        yield arrays[index % 64], index % 10


def double(x: np.ndarray) -> np.ndarray:
    return x * 2


def spin(x: np.ndarray) -> np.ndarray:
    total = 0
    for step in range(SPIN_STEPS):
        total += step
    return x * 2


def word_lengths(line: str) -> np.ndarray:
    return np.array([len(word) for word in line.split()], np.int32)


def _written(folder: Path, kind: str, names: list[str], write: Callable, scale: int) -> list[str]:
    """`write(path, random)` makes each file. The paths lie in a folder of their own for each scale."""
    paths = []
    for copy in range(scale):
        for number, name in enumerate(names):
            original, path = (folder / f"{kind}-{times}" / name.format(at) for times, at in ((1, 0), (scale, copy)))
            for each in (original, path):
                each.parent.mkdir(parents=True, exist_ok=True)
            if not original.exists():
                write(folder / "partial", np.random.default_rng(number))
                os.replace(folder / "partial", original)
            if not path.exists():
                path.symlink_to(original)
            paths.append(str(path))
    return paths


def _parts(ending: str, count: int = FILES) -> list[str]:
    return [f"{{}}-{number}.{ending}" for number in range(count)]


def tokens(folder: Path, scale: int) -> list[str]:
    def write(path, random):
        random.integers(50_000, size=200_000 * 256, dtype=np.uint16).tofile(path)

    return _written(folder, "tokens", ["{}.bin"], write, 1)


def cifar(folder: Path, scale: int) -> list[str]:
    def write(path, random):
        records = random.integers(0, 256, (10_000, 3073), np.uint8)
        records[:, 0] %= 10
        records.tofile(path)

    return _written(folder, "cifar", [f"data_batch_{{}}{number}.bin" for number in range(5)], write, scale)


def _picture(random, width: int = 500, height: int = 375, grain: int = 14) -> bytes:
    """Smooth shapes with grain, which gives a JPEG of about a photograph's size."""
    from PIL import Image

    shapes = Image.fromarray(random.integers(0, 256, (24, 32, 3), np.uint8)).resize((width, height), Image.BICUBIC)
    grainy = np.asarray(shapes) + random.integers(-grain, grain + 1, (height, width, 1))
    Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def _in_classes(count: int) -> list[str]:
    return [f"{number % 8}/{{}}-{number}.jpg" for number in range(count)]


def jpeg(folder: Path, scale: int) -> list[str]:
    return _written(folder, "jpeg", _in_classes(2048), lambda path, random: path.write_bytes(_picture(random)), scale)


def photos(folder: Path, scale: int) -> list[str]:
    def write(path, random):
        path.write_bytes(_picture(random, 2400, 1800, grain=5))

    return _written(folder, "photos", _in_classes(256), write, scale)


def tar(folder: Path, scale: int) -> list[str]:
    def write(path, random):
        with tarfile.open(path, "w") as shard:
            for number in range(256):
                for extension, data in ("cls", b"%d" % (number % 8)), ("jpg", _picture(random)):
                    member = tarfile.TarInfo(f"{number:03}.{extension}")
                    member.size = len(data)
                    shard.addfile(member, io.BytesIO(data))

    return _written(folder, "tar", _parts("tar", 8), write, scale)


def csv(folder: Path, scale: int) -> list[str]:
    def write(path, random):
        columns = [random.integers(2, size=(250_000, 1)), random.random((250_000, 13))]
        table = np.hstack([*columns, random.integers(1_000_000, size=(250_000, 26))])
        header = ",".join(f"c{number}" for number in range(40))
        np.savetxt(path, table, ["%d"] + ["%.4f"] * 13 + ["%d"] * 26, ",", header=header, comments="")

    return _written(folder, "csv", _parts("csv"), write, scale)


def parquet(folder: Path, scale: int) -> list[str]:
    """csv's columns in 16 files of 250,000 rows, saved with pyarrow's defaults."""

    def write(path, random):
        import pyarrow.parquet

        columns = [random.integers(2, size=250_000, dtype=np.int32), *random.random((13, 250_000), np.float32)]
        columns += list(random.integers(1_000_000, size=(26, 250_000), dtype=np.int32))
        pyarrow.parquet.write_table(pyarrow.table({f"c{number}": each for number, each in enumerate(columns)}), path)

    return _written(folder, "parquet", _parts("parquet", 16), write, scale)


def _sentences(random, count: int) -> list[str]:
    words = ["".join(map(chr, random.integers(97, 123, random.integers(2, 10)))) for _ in range(5000)]
    return [" ".join(words[at] for at in random.integers(5000, size=random.integers(5, 30))) for _ in range(count)]


def quoted(folder: Path, scale: int) -> list[str]:
    def write(path, random):
        rows = (f'{n % 5},{text[:12]},"{text}, and ""so"" on"\n' for n, text in enumerate(_sentences(random, 100_000)))
        path.write_text("label,title,body\n" + "".join(rows))

    return _written(folder, "quoted", _parts("csv"), write, scale)


def lines(folder: Path, scale: int) -> list[str]:
    def write(path, random):
        path.write_text("\n".join(_sentences(random, 50_000)))

    return _written(folder, "lines", _parts("txt"), write, scale)


def _articles(folder: Path, kind: str, rows: int, scale: int) -> list[str]:
    """JSON lines of a text of about 450 bytes, an id and a score."""

    def write(path, random):
        sentences = _sentences(random, 5000)
        with open(path, "w") as file:
            for number, chosen in enumerate(random.integers(5000, size=(rows // FILES, 4)).tolist()):
                text = ". ".join(sentences[at] for at in chosen)
                print(json.dumps({"text": text, "id": number, "score": round(random.random(), 6)}), file=file)

    return _written(folder, kind, _parts("jsonl"), write, scale)


def jsonl(folder: Path, scale: int) -> list[str]:
    return _articles(folder, "jsonl", 300_000, scale)


def texts(folder: Path, scale: int) -> list[str]:
    return _articles(folder, "texts", 20_000, scale)


@cache
def gpt2(beside: str) -> Callable[[list[str]], np.ndarray]:
    """Gives a batch's padded ids. `make bench` downloads the tokenizer into the folder of the inputs."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(Path(beside).parents[1] / "gpt2" / "tokenizer.json"))
    tokenizer.enable_padding()
    return lambda texts: np.array([each.ids for each in tokenizer.encode_batch_fast(texts)])


def lists(folder: Path, scale: int) -> list[str]:
    def write(path, random):
        import pyarrow.parquet

        ids = random.integers(50_000, size=50_000 * 256, dtype=np.int32)
        column = pyarrow.ListArray.from_arrays(np.arange(0, len(ids) + 1, 256, np.int32), ids)
        pyarrow.parquet.write_table(pyarrow.table({"input_ids": column}), path, row_group_size=10_000)

    return _written(folder, "lists", _parts("parquet"), write, scale)


def tfrecord(folder: Path, scale: int) -> list[str]:
    def write(path, random):
        from make_testdata import checksum, field, varint

        varints = [varint(value) for value in range(30_000)]
        with open(path, "wb") as file:
            for _ in range(100_000):
                features = {
                    b"floats": field(2, field(1, random.random(16, np.float32).tobytes())),
                    b"ids": field(
                        3, field(1, b"".join([varints[at] for at in random.integers(30_000, size=128).tolist()]))
                    ),
                    b"label": field(3, field(1, varints[random.integers(10)])),
                }
                payload = field(1, b"".join(field(1, field(1, key) + field(2, each)) for key, each in features.items()))
                for part in (struct.pack("<Q", len(payload)), payload):
                    file.write(part + struct.pack("<I", checksum(part)))

    return _written(folder, "tfrecord", _parts("tfrecord"), write, scale)


def mindrecord(folder: Path, scale: int) -> list[str]:
    """Three arrays of 128 ids, and a label. MindSpore reads no file under another name, so none is linked."""
    names, paths = ["source_ids", "target_ids", "decoder_ids"], []
    (folder / "mindrecord").mkdir(parents=True, exist_ok=True)
    for number in range(FILES * scale):
        paths.append(str(folder / "mindrecord" / f"{number}.mindrecord"))
        if not os.path.exists(paths[-1]):
            from streamlib.mindrecord import FileWriter  # which MindSpore's environment lacks

            ids = np.random.default_rng(number).integers(30_000, size=(50_000, 3, 128))
            with FileWriter(paths[-1]) as writer:
                writer.add_schema(
                    {name: {"type": "int64", "shape": [-1]} for name in names} | {"label": {"type": "int32"}}
                )
                writer.write_raw_data([dict(zip(names, row, strict=True), label=n % 10) for n, row in enumerate(ids)])
    return paths


def arrow(folder: Path, scale: int) -> list[str]:
    """The one file of a saved Hugging Face dataset."""
    path = folder / "arrow" / "data-00000-of-00001.arrow"
    if not path.with_name("state.json").exists():
        import datasets

        ids = np.random.default_rng(0).integers(0, 50_000, (200_000, 256), np.int32)
        datasets.Dataset.from_dict({"input_ids": ids}).save_to_disk(path.parent, num_shards=1)
    return [str(path)] * scale


def document_lengths() -> np.ndarray:
    """Lognormal, with a mean of 300."""
    return np.ceil(np.random.default_rng(0).lognormal(np.log(300) - 0.5, 1, 200_000)).astype(np.int32)


def documents(folder: Path, scale: int) -> list[str]:
    def write(path, random):
        import pyarrow as pa

        offsets = np.append(0, document_lengths().cumsum()).astype(np.int32)
        table = pa.table(
            {"input_ids": pa.ListArray.from_arrays(offsets, random.integers(1, 50_000, offsets[-1], np.int32))}
        )
        with pa.ipc.new_file(str(path), table.schema) as writer:
            writer.write_table(table)

    return _written(folder, "documents", ["{}.arrow"], write, scale)


def slots(folder: Path, scale: int) -> list[str]:
    def write(path, random):
        from . import slots

        slots.write(path, 50_000, slots.SPARSE, int(random.integers(2**32)))

    return _written(folder, "slots", _parts("txt"), write, scale)
