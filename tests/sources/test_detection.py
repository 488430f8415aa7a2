"""CocoDataset and VOCDataset, on annotation files as labelling tools write them."""

import json
import re
import warnings
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import debug_mode, exact, rows

import streamlib as ds

PIXELS = np.random.RandomState(0).randint(0, 256, (20, 30, 3), np.uint8)


@pytest.fixture(autouse=True)
def in_a_folder_of_images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in "JPEGImages", "Annotations", "SegmentationClass", "ImageSets/Main", "ImageSets/Segmentation":
        Path(folder).mkdir(parents=True)
    for name in "a.jpg", "b 1.PNG", "c.x.jpg":
        Path("JPEGImages", name).write_bytes(name.encode())


def table(dataset):
    """Each row's image as text, and its other columns as lists."""
    with debug_mode():
        return [[row[0].tobytes().decode(), *(column.tolist() for column in row[1:])] for row in rows(dataset)]


def document():
    common = {"iscrowd": 0, "num_keypoints": 1, "segmentation": [[1, 2, 3, 4, 5, 6]], "keypoints": [1, 2, 2]}
    segment = {"bbox": [0, 1, 2, 3], "category_id": 2, "iscrowd": 1, "area": 6}
    annotations = [
        {"image_id": 9, "bbox": [1.5, 2, 3, 4], "category_id": 7, "caption": "Un café", "segments_info": [segment] * 2},
        {"image_id": 3, "bbox": [0, 0, 30, 20], "category_id": 2, "caption": "", "segments_info": [segment]},
        {"image_id": 9, "bbox": [5, 6, 7, 8], "category_id": 2, "caption": "猫", "segments_info": []},
    ]
    return {
        "images": [{"id": 3, "file_name": "a.jpg"}, {"id": 9, "file_name": "c.x.jpg"}],
        "annotations": [common | each for each in annotations[:2]]
        + [common | annotations[2] | {"iscrowd": 1, "segmentation": {"counts": [590, 10], "size": [20, 30]}}],
        "categories": [{"id": 7, "name": "cup", "isthing": 1}, {"id": 2, "name": "sky", "isthing": 0}],
    }


def coco(content, task="Detection", **arguments):
    Path("a.json").write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return ds.CocoDataset("JPEGImages", "a.json", task, **{"shuffle": False} | arguments)


def changed(part, index, **values):
    content = document()
    content[part][index] = {key: value for key, value in (content[part][index] | values).items() if value is not ...}
    return content


DETECTED = [
    ["a.jpg", [[0, 0, 30, 20]], [[2]], [[0]]],
    ["c.x.jpg", [[1.5, 2, 3, 4], [5, 6, 7, 8]], [[7], [2]], [[0], [1]]],
]
TASKS = {
    "Detection": ("bbox category_id iscrowd", DETECTED[1], {"cup": [7], "sky": [2]}),
    "Panoptic": (
        "bbox category_id iscrowd area",
        ["c.x.jpg", [[0, 1, 2, 3]] * 2, [[2]] * 2, [[1]] * 2, [[6]] * 2],
        {"cup": [7, 1], "sky": [2, 0]},
    ),
    "Stuff": ("segmentation iscrowd", ["c.x.jpg", [[1, 2, 3, 4, 5, 6], [590, 10, -1, -1, -1, -1]], [[0], [1]]], {}),
    "Keypoint": ("keypoints num_keypoints", ["c.x.jpg", [[1, 2, 2]] * 2, [[1]] * 2], {}),
    "Captioning": ("captions", ["c.x.jpg", [["Un café"], ["猫"]]], {}),
}


@pytest.mark.parametrize("task", TASKS)
def test_each_coco_task(task):
    columns, second_row, classes = TASKS[task]
    content = document()
    content["images"].append({"id": 1, "file_name": "b 1.PNG"})
    dataset = coco(content, task, keep_empty=True, extra_metadata=True)
    assert dataset.get_col_names() == ["image", *columns.split(), "_meta-filename"]
    assert table(dataset)[1:] == [[*second_row, "c.x"], ["b 1.PNG", *[[]] * len(columns.split()), "b 1"]]
    assert dataset.get_class_indexing() == classes


def test_images_without_annotations_are_not_left_out_in_silence():
    content = document()
    content["images"].insert(1, {"id": 1, "file_name": "b 1.PNG"})
    with pytest.warns(ds.PipelineWarning, match=r"1 of the 3 images in 'a.json' have no annotation, such as 'b 1.PNG'"):
        assert table(coco(content)) == DETECTED
    with warnings.catch_warnings(action="error"):
        assert len(coco(content, keep_empty=False)) == 2
    with debug_mode():
        empty = rows(coco(content, keep_empty=True))[1][1:]
    assert exact(list(empty)) == exact([np.zeros((0, 4), np.float32), *[np.zeros((0, 1), np.uint32)] * 2])
    with pytest.raises(ds.PipelineError, match="no image with an annotation"):
        coco(content | {"annotations": []})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_coco_as_windows_saves_it(encoding):
    content = changed("images", 0, file_name="..\\JPEGImages\\a.jpg")
    text = json.dumps(content, indent=1, ensure_ascii=False).replace("\n", "\r\n")
    assert table(coco(text.encode(encoding))) == DETECTED


def test_coco_as_other_tools_spell_it():
    content = changed("annotations", 1, bbox=["0", "0.0", 30.0, 2e1], category_id=2.0, iscrowd=..., image_id="first")
    content["images"][0]["id"], content["annotations"][2]["iscrowd"] = "first", True
    assert table(coco(content)) == DETECTED


def test_compressed_run_lengths():
    """The text is what pycocotools makes of these counts."""
    content = changed("annotations", 1, segmentation={"counts": "0]1`<fNQDe3N", "size": [20, 30]})
    assert table(coco(content, "Stuff"))[0][1] == [[0, 45, 400, 3, 17, 120, 15]]


@pytest.mark.parametrize(
    ("content", "task", "phrase"),
    [
        (
            changed("annotations", 1, bbox=[1, 2, 3, 4, 0.9]),
            "Detection",
            "at $.annotations[1].bbox: Expected `array` of",
        ),
        (changed("annotations", 1, bbox=[1, 2, -3, 4]), "Detection", "at $.annotations[1].bbox[2]"),
        (changed("annotations", 1, bbox=["nan", 2, 3, 4]), "Detection", "at $.annotations[1].bbox[0]"),
        (changed("annotations", 2, bbox=...), "Detection", "at $.annotations[2]: Object missing required field `bbox`"),
        (changed("annotations", 1, category_id=2.5), "Detection", "at $.annotations[1].category_id"),
        (changed("annotations", 1, category_id=5), "Detection", "at $.annotations[1]: no category has the id 5"),
        (changed("annotations", 1, image_id=4), "Captioning", "at $.annotations[1]: no image has the id 4"),
        (changed("images", 1, id=3), "Detection", "at $.images[1]: an earlier image has the id 3"),
        (changed("categories", 1, isthing=...), "Panoptic", "at $.categories[1]: `isthing` is missing"),
        (changed("annotations", 0, segmentation=[1, 2]), "Stuff", "at $.annotations[0].segmentation[0]"),
        (changed("annotations", 0, segmentation={"counts": [2**24 + 1]}), "Stuff", "for float32 to hold it"),
        (changed("annotations", 0, segmentation={"counts": "b'1'"}), "Stuff", "no compressed list"),
        (changed("annotations", 0, segmentation={"counts": "1P"}), "Stuff", "no compressed list"),
        (document()["annotations"], "Detection", "at $: Expected `object`, got `array`"),
        (b'{"images": [],\n"annotations": [NaN]}', "Detection", "line 2: JSON is malformed"),
        (b'{"images": [\n\n', "Detection", "line 3: Input data was truncated"),
        (b'{\n"info": "caf\xe9"}', "Detection", "line 2: 'utf-8' codec can't decode byte 0xe9"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_coco_file_names_the_place(content, task, phrase):
    with pytest.raises(ds.PipelineError, match=rf"file 'a\.json'.*{re.escape(phrase)}"):
        coco(content, task)


def thing(name, box=(1, 2, 9.5, 8), more=""):
    corners = "".join(f"<{tag}>{at}</{tag}>" for tag, at in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=False))
    return f"<object>{more}<name>{name}</name><bndbox>{corners}</bndbox></object>"


def voc(*contents, listing="a\nb 1\n", **arguments):
    Path("ImageSets/Main/train.txt").write_bytes(listing if isinstance(listing, bytes) else listing.encode())
    for name, content in zip(("a", "b 1"), contents, strict=True):
        data = content if isinstance(content, bytes) else f"<annotation>{content}</annotation>".encode()
        Path(f"Annotations/{name}.xml").write_bytes(data)
    return ds.VOCDataset(".", "Detection", shuffle=False, **arguments)


HEAD = thing("head", (2, 2, 3, 3)).replace("object", "part")
FIRST = thing("person", more=f"<difficult>1</difficult>{HEAD}") + thing("cat", (0, 0, 4, 0), "<truncated>1</truncated>")
FOUND = [
    ["a.jpg", [[1, 2, 8.5, 6], [0, 0, 4, 0]], [[2], [0]], [[1], [0]], [[0], [1]]],
    ["b 1.PNG", [[1, 2, 8.5, 6]], [[1]], [[0]], [[0]]],
]


def test_voc_detection():
    dataset = voc(FIRST, thing("dog"), extra_metadata=True)
    assert dataset.get_col_names() == ["image", "bbox", "label", "difficult", "truncate", "_meta-filename"]
    assert table(dataset) == [[*FOUND[0], "a"], [*FOUND[1], "b 1"]]
    assert dataset.get_class_indexing() == {"cat": 0, "dog": 1, "person": 2}


def test_voc_as_other_tools_save_it():
    second = thing("\n dog\n", (" 1 ", "2.0", "9.5", "8e0"), "<difficult>Unspecified</difficult><truncated/>")
    second = f'<?xml version="1.0" encoding="UTF-16"?><annotation xmlns="urn:x">{second}</annotation>'.encode("utf-16")
    assert table(voc(FIRST.replace(">1</d", ">True</d"), second, listing="\ufeffa \r\n\r\nb 1")) == FOUND


def test_class_indexing_chooses_objects():
    with warnings.catch_warnings(action="error"):
        dataset = voc(FIRST, thing("dog"), class_indexing={"cat": 5}, keep_empty=False)
    assert table(dataset) == [["a.jpg", [[0, 0, 4, 0]], [[5]], [[0]], [[1]]]]
    for second, classes in ("dog", ["cat", "person", "dogs"]), ("Cat", ["cat", "person"]):
        with pytest.warns(ds.PipelineWarning, match=rf"Objects named \['{second}'\] are left out"):
            voc(FIRST, thing(second), class_indexing=dict.fromkeys(classes, 1), keep_empty=True)
    with pytest.warns(ds.PipelineWarning, match="1 of the 2 images"):
        assert len(voc(FIRST, "")) == 1


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (thing("dog") + thing(""), "object 2: <name> is missing"),
        (thing("dog", (1, 2, 3)), "object 1: <ymax> must hold a number such as 12 or 12.5, found ''"),
        (thing("dog", (1, "2,5", 3, 4)), "object 1: <ymin> must hold a number such as 12 or 12.5, found '2,5'"),
        (thing("dog", (1, 2, "nan", 4)), "object 1: <xmax>"),
        (thing("dog", (5, 2, 3, 4)), "object 1: the box ends before it starts"),
        (thing("dog", more="<bndbox/>"), "object 1: expected one <bndbox>, found 2"),
        (thing("dog", more="<name>cat</name>"), "object 1: expected one <name>, found 2"),
        (thing("dog", more="<difficult>0.5</difficult>"), "object 1: <difficult> must hold a whole number"),
        (f"<objects>{thing('dog')}</objects>", "each <object> must lie directly in one <annotation>"),
        (thing("cat & dog"), "line 1, column 31"),
        (b'<?xml version="1.0" encoding="GBK"?><annotation/>', "Save it as UTF-8"),
    ],
)
def test_a_bad_voc_file_names_the_place(content, phrase):
    with pytest.raises(ds.PipelineError, match=rf"b 1\.xml'.*{re.escape(phrase)}"):
        voc(FIRST, content)


def test_a_bad_list_names_the_line():
    with pytest.raises(ds.PipelineError, match=r"train.txt', line 3: .*a -1.xml' does not exist.*one class's list"):
        voc(FIRST, FIRST, listing="a\n\na -1\n")
    with pytest.raises(ds.PipelineError, match=r"line 1: .* Save the list as UTF-8"):
        voc(FIRST, FIRST, listing="a\n".encode("utf-16"))
    with pytest.raises(ValueError, match=r"task='Segmentation' and usage='train'. There are \['ImageSets/Main/train"):
        ds.VOCDataset(".")


@pytest.mark.slow
def test_voc_masks_in_workers():
    Path("ImageSets/Segmentation/val.txt").write_text("d\nmissing\n")
    Image.fromarray(PIXELS).save("JPEGImages/d.png")
    mask = Image.new("P", (30, 20), 1)
    mask.putpalette([0, 0, 0, 128, 0, 0])
    mask.save("SegmentationClass/d.png")
    iterator = ds.VOCDataset(".", usage="val", shuffle=False, decode=True).create_tuple_iterator(
        num_epochs=1, output_numpy=True
    )
    assert exact(list(next(iterator))) == exact([PIXELS, np.full_like(PIXELS, (128, 0, 0))])
    with pytest.raises(ds.PipelineError, match=r"JPEGImages/missing\.jpg"):
        next(iterator)
    with pytest.raises(ValueError, match="class_indexing is not supported"):
        ds.VOCDataset(".", usage="val", class_indexing={"a": 1})


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_shuffled_padded_and_resumed(method):
    ds.config.set_multiprocessing_start_method(method)
    content = document()
    content["images"] = [{"id": number, "file_name": "a.jpg"} for number in range(40)]
    box = {"category_id": 7}
    content["annotations"] = [box | {"image_id": n, "bbox": [n, k, 1, 1]} for n in range(40) for k in range(n % 4)]

    def start():
        ds.config.set_seed(1)
        dataset = coco(content, shuffle=True, keep_empty=True, decrypt=lambda path: Path(path).read_bytes().upper())
        return dataset.padded_batch(8, pad_info={}).create_tuple_iterator(num_epochs=1, output_numpy=True)

    first, second = start(), start()
    batches = [next(first)]
    second.load_state_dict(first.state_dict())
    batches += list(second)
    assert exact(list(map(list, first))) == exact(list(map(list, batches[1:])))
    found = [box[:2] for _, boxes, *_ in batches for box in boxes.reshape(-1, 4).tolist() if box[2]]
    assert sorted(found) == [each["bbox"][:2] for each in content["annotations"]] != found
    assert batches[0][0][0].tobytes() == b"A.JPG"


@pytest.mark.slow
def test_a_cache_is_stale_once_a_box_has_changed():
    for width in 30, 12:
        content = changed("annotations", 1, bbox=[0, 0, width, 20])
        assert rows(coco(content).cache("cached"))[0][1].tolist() == [[0, 0, width, 20]]
