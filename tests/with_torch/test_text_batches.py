"""A batch of text is a list of str, which is what its array would give."""

import json

import pytest

import streamlib as ds

TEXTS = {
    "short": ["a", "", "bc"] * 7,
    "empty": [""] * 21,
    "long": ["x" * 2000 + str(row) for row in range(21)],
    "not ASCII": ["é中😀"[: row % 4] * 900 for row in range(21)],
    "NULs": ["", "a\0b", "c", "d", "e\0"] * 4 + ["f"],
}
AFTER = {
    "nothing": lambda dataset: dataset,
    "columns": lambda dataset: dataset.rename("id", "key").project(["text"]),
    "rows": lambda dataset: dataset.repeat(2).skip(1).shuffle(3).take(9),
    "map": lambda dataset: dataset.map(lambda text: text[::-1].astype(text.dtype), "text"),
}


@pytest.mark.parametrize("after", AFTER)
@pytest.mark.parametrize("texts", TEXTS)
def test_text_comes_as_lists(tmp_path, texts, after):
    path = tmp_path / "rows.jsonl"
    path.write_text("".join(json.dumps({"text": text, "id": row}) + "\n" for row, text in enumerate(TEXTS[texts])))
    ds.config.set_seed(1)
    dataset = AFTER[after](ds.JSONLinesDataset(path, shuffle=False).batch(4))
    arrays = dataset.create_dict_iterator(num_epochs=1, output_numpy=True)
    expected = [next(arrays)["text"].tolist()]
    state = arrays.state_dict()
    expected += [batch["text"].tolist() for batch in arrays]
    with dataset.to_torch() as loader:
        loader.set_epoch(0)
        assert [batch["text"] for batch in loader] == expected
        loader.load_state_dict(state)
        assert [batch["text"] for batch in loader] == expected[1:]
