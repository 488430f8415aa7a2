"""Write the sample files in testdata/. Every value is invented, and every run writes the same bytes.

Usage: python tools/make_testdata.py [FOLDER]
"""

import json
import random
import struct
import sys
from pathlib import Path

from streamlib._sources.tfrecord.frames import checksum

# The typical sepal length, sepal width, petal length and petal width of three imaginary species.
SPECIES = [(4.4, 3.1, 1.9, 0.6), (6.2, 2.4, 3.8, 1.1), (7.3, 3.5, 5.2, 2.4)]

WHO = ["the baker", "a night train", "our neighbour", "the old ferry", "a grey heron", "the café's cat"]
DOES = ["waits", "turns round", "slows down", "rests", "appears"]
WHERE = ["by the harbour", "under the bridge", "at the last stop", "behind the mill", "in the morning fog"]

# A TNEWS label, its description, and keywords with what happens to them.
TOPICS = [
    ("103", "news_sports", ["羽毛球", "马拉松", "游泳"], "比赛周末开幕"),
    ("108", "news_edu", ["图书馆", "夜校", "小学"], "新学期延长开放时间"),
    ("109", "news_tech", ["机器人", "电池", "芯片"], "实验室公布新成果"),
    ("112", "news_travel", ["古桥", "湖畔", "山谷"], "步道迎来第一批游客"),
]
TOWNS = ["青岚镇", "白鹭湾", "望星村", "石榴城"]


class StableDraws:
    """Built on `random()` alone, the one stream that Python keeps the same from version to version."""

    def __init__(self, seed: int) -> None:
        self.fraction = random.Random(seed).random

    def below(self, limit: int) -> int:
        return int(self.fraction() * limit)

    def one_of(self, choices: list[str]) -> str:
        return choices[self.below(len(choices))]


def flowers() -> str:
    draws, lines = StableDraws(1), ["sepal_length,sepal_width,petal_length,petal_width,label"]
    for row in range(150):
        label = row // 50
        sizes = [f"{typical * (0.8 + 0.4 * draws.fraction()):.1f}" for typical in SPECIES[label]]
        lines.append(",".join([*sizes, str(label)]))
    return "\n".join(lines) + "\n"


def sentences() -> str:
    draws = StableDraws(2)
    return "".join(" ".join(map(draws.one_of, (WHO, DOES, WHERE))).capitalize() + ".\n" for _ in range(100))


def tnews() -> str:
    draws, lines = StableDraws(3), []
    for _ in range(40):
        label, description, keywords, event = TOPICS[draws.below(len(TOPICS))]
        town, keyword = draws.one_of(TOWNS), draws.one_of(keywords)
        row = {
            "label": label,
            "label_desc": description,
            "sentence": town + keyword + event,
            "keywords": f"{town},{keyword}",
        }
        lines.append(json.dumps(row, ensure_ascii=False) + "\n")
    return "".join(lines)


def varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number: int, content: bytes) -> bytes:
    return varint(8 * number + 2) + varint(len(content)) + content


def examples() -> bytes:
    draws, records = StableDraws(4), []
    for row in range(64):
        features = {
            "label": field(3, field(1, varint(draws.below(4)))),
            "name": field(1, field(1, f"sample-{row:02}".encode())),
            "pixels": field(2, field(1, struct.pack("<6f", *(draws.below(16) / 16 for _ in range(6))))),
            "tokens": field(3, field(1, b"".join(varint(draws.below(30000)) for _ in range(1 + draws.below(8))))),
        }
        entries = [field(1, field(1, name.encode()) + field(2, feature)) for name, feature in features.items()]
        payload = field(1, b"".join(entries))
        for part in (struct.pack("<Q", len(payload)), payload):
            records.append(part + struct.pack("<I", checksum(part)))
    return b"".join(records)


def examples_schema() -> str:
    columns = [
        {"name": "name", "type": "string", "rank": 0, "shape": []},
        {"name": "pixels", "type": "float32", "rank": 2, "shape": [2, 3]},
        {"name": "tokens", "type": "int32", "rank": 1, "shape": [-1]},
        {"name": "label", "type": "int32", "rank": 0, "shape": []},
    ]
    return json.dumps({"datasetType": "TF", "columns": columns}, indent=2) + "\n"


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    files = {
        "flowers.csv": flowers().encode(),
        "sentences.txt": sentences().encode(),
        "tnews.json": tnews().encode(),
        "examples.tfrecord": examples(),
        "examples.schema.json": examples_schema().encode(),
    }
    for name, content in files.items():
        (folder / name).write_bytes(content)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1] / "testdata")
