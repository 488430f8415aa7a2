import json

import numpy as np
import pytest
from textfiles import first, rows, rows_and_fault, write

from streamlib import CLUEDataset

SPANS = {"span1_index": 0, "span1_text": "猫", "span2_index": 5, "span2_text": "它"}
RECORD = {
    "id": 12,
    "idx": 3,
    "label": "1",
    "label_des": "地图",
    "label_desc": "news_car",
    "sentence": "下雨了",
    "sentence1": "门开着",
    "sentence2": "门没关",
    "keywords": "雨,伞",
    "keyword": ["光", "望远镜"],
    "abst": "摘要",
    "text": "猫饿了，喂它",
    "target": SPANS,
}
PAIR = '{"label": "0", "sentence1": "a", "sentence2": "b"}\n'


def clue(folder, content, **options):
    return CLUEDataset(write(folder, content, "data.json"), shuffle=False, **options)


@pytest.mark.slow_except("TNEWS-labelled2-unlabelled2-train", "CSL-labelled5-unlabelled5-test")
@pytest.mark.parametrize("usage", ["train", "eval", "test"])
@pytest.mark.parametrize(
    ("task", "labelled", "unlabelled"),
    [
        ("AFQMC", ["label", "sentence1", "sentence2"], ["id", "sentence1", "sentence2"]),
        ("CMNLI", ["label", "sentence1", "sentence2"], ["id", "sentence1", "sentence2"]),
        ("TNEWS", ["keywords", "label", "label_desc", "sentence"], ["id", "keywords", "sentence"]),
        ("IFLYTEK", ["label", "label_des", "sentence"], ["id", "sentence"]),
        ("WSC", ["idx", "label", *SPANS, "text"], ["idx", *SPANS, "text"]),
        ("CSL", ["abst", "id", "keyword", "label"], ["abst", "id", "keyword"]),
    ],
)
def test_each_task_has_its_columns(tmp_path, task, usage, labelled, unlabelled):
    row = first(clue(tmp_path, json.dumps(RECORD), task=task, usage=usage))
    assert list(row) == (unlabelled if usage == "test" else labelled)
    for name, value in row.items():
        assert value.tolist() == (RECORD | SPANS)[name]
        assert value.dtype == np.uint32 if isinstance(value.tolist(), int) else value.dtype.kind == "U"


def test_a_value_has_its_own_dtype_whatever_its_neighbours(tmp_path):
    values = [7, -7, 0.5, "7", ["a", "bc"], [], 2**32 - 1] * 50
    content = "".join(json.dumps({"id": value, "sentence": ""}) + "\n" for value in values)
    found = [row[0] for row in clue(tmp_path, content, task="IFLYTEK", usage="test")]
    assert [value.tolist() for value in found] == values
    assert [value.dtype for value in found] == [np.uint32, np.int32, np.float32, "U1", "U2", "U1", np.uint32] * 50


def test_blank_lines_are_not_rows(tmp_path):
    dataset = clue(tmp_path, f"\n{PAIR} \t\r\n\n  {PAIR}  ")
    assert rows(dataset) == [["0", "a", "b"]] * 2
    assert dataset.get_dataset_size() == 2


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ('{"sentence1": "a", "sentence2": "b"}', "failed to find key: label"),
        ('{"label": "0", "sentence1": "a"', "failed to parse"),
        (PAIR.strip() * 2, "failed to parse"),
        (f"[{PAIR.strip()}]", "Each line must hold one whole object"),
        (PAIR.replace('"0"', "null"), "got `null` - at `$.label`"),
        (PAIR.replace('"0"', "true"), "got `bool` - at `$.label`"),
        (PAIR.replace('"0"', "[1]"), "an array of strings"),
        (PAIR.replace('"0"', str(2**32)), "key 'label': value out of range"),
        (PAIR.replace('"0"', "1e39"), "key 'label': value out of range"),
    ],
)
def test_a_fault_comes_after_the_rows_before_it(tmp_path, line, reason):
    found, message = rows_and_fault(clue(tmp_path, PAIR * 300 + line + "\n" + PAIR))
    assert found == [["0", "a", "b"]] * 300
    assert "data.json', line 301: " in message
    assert reason in message


@pytest.mark.parametrize("workers", [1, 3])
def test_other_keys_have_no_say_wherever_tasks_begin(tmp_path, workers):
    def line(extra):
        return PAIR.replace("{", "{" + extra + ", ")

    paths = [
        write(tmp_path, line('"note": null') * 100_000 + line('"note": "late"'), "1.json"),
        write(tmp_path, line('"fresh": {"deep": [1, true]}'), "2.json"),
    ]
    dataset = CLUEDataset(paths, shuffle=False, num_parallel_workers=workers).batch(50_001)
    assert rows(dataset) == [[[value] * 50_001 for value in "0ab"]] * 2


@pytest.mark.parametrize("options", [{"task": "afqmc"}, {"task": ["WSC"]}, {"usage": "dev"}])
def test_bad_arguments_fail_at_the_call(tmp_path, options):
    with pytest.raises(ValueError, match="must be one of"):
        clue(tmp_path, PAIR, **options)
