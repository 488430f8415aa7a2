import numpy as np
import pytest
from support import exact

import streamlib as ds
from streamlib.text import Lookup, Vocab


@pytest.fixture
def read(tmp_path):
    def read(content, **arguments):
        (tmp_path / "vocab.txt").write_bytes(content)
        return Vocab.from_file(tmp_path / "vocab.txt", **arguments).vocab()

    return read


@pytest.mark.parametrize("start", ["", "\ufeff"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("final", [0, 1, 3])
def test_a_file_however_it_was_saved(read, start, newline, final):
    tokens = ["[PAD]", "中", "\u2028", " ", "new york", "##é"]
    content = start + newline.join(tokens) + newline * final
    assert read(content.encode()) == {token: number for number, token in enumerate(tokens)}


def test_file_arguments(read):
    assert read(b"a,1\nb]2\na,3", delimiter=",]", vocab_size=2, special_tokens=["<p>"]) == {"<p>": 0, "a": 1, "b": 2}
    assert read(b"a\n\n", special_tokens=["<p>"], special_first=False) == {"a": 0, "<p>": 1}


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (b"a\n\nb", "line 2: there is no token"),
        (b"a\nb\na", "line 3: duplicate word 'a', as on line 1"),
        (b"a\nb \n", "line 2: 'b ' starts or ends with white space"),
        (b"a\n   \n", "line 2: '   ' starts or ends"),
        (b"\n", "holds no tokens"),
        ("中".encode("gbk"), "Save it as UTF-8"),
        ("a".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_doubtful_file_is_refused(read, content, phrase):
    with pytest.raises(RuntimeError, match=f"vocab.txt.*{phrase}"):
        read(content)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, ["c", "b", "Z", "a", "d", "e"]),
        ({"freq_range": (2, None), "special_tokens": ["<p>"], "special_first": False}, ["c", "b", "<p>"]),
        ({"columns": "t", "freq_range": (None, 2), "top_k": 2, "special_tokens": ["<p>"]}, ["<p>", "b", "Z"]),
    ],
)
def test_from_dataset(arguments, expected):
    data = ds.NumpySlicesDataset({"t": [["b", "a", "c"], ["c", "b", "d"], ["c", "e", "Z"]]})
    assert Vocab.from_dataset(data, **arguments).vocab() == {token: number for number, token in enumerate(expected)}


def test_from_dataset_names_a_column_that_is_not_text():
    with pytest.raises(RuntimeError, match="column 'label': input is not string"):
        Vocab.from_dataset(ds.NumpySlicesDataset({"t": ["a"], "label": [1]}))


def test_both_directions():
    vocab = Vocab.from_dict({"a": 5, "b": 7})
    assert [vocab.tokens_to_ids(each) for each in ("a", ["a"], np.array(["b", "?"]), [])] == [5, 5, [7, -1], []]
    assert [vocab.ids_to_tokens(each) for each in (5, [5], np.array([7, 0]))] == ["a", "a", ["b", ""]]


def test_lookup():
    vocab = Vocab.from_list(["a", "中"], ["[UNK]"])
    assert exact(Lookup(vocab)("中")) == exact(np.array(2, np.int32))
    assert exact(Lookup(vocab, "[UNK]", ds.int64)([["a", "?"]])) == exact(np.array([[1, 0]]))
    assert Lookup(vocab)(np.array(["中".encode()])).tolist() == [2]
    for given, phrase in (["a", "?"], r"'\?' doesn't exist in vocab"), ([1], "not string"), (b"\xff", "not utf-8"):
        with pytest.raises(RuntimeError, match=phrase):
            Lookup(vocab)(given)


@pytest.mark.parametrize(
    ("make", "error", "phrase"),
    [
        (lambda: Vocab.from_list(["a", "a"]), ValueError, "duplicate word 'a'"),
        (lambda: Vocab.from_list(["a"], ["a"]), ValueError, "duplicate word 'a'"),
        (lambda: Vocab.from_list("abc"), TypeError, "word_list"),
        (lambda: Vocab.from_dict({"a": -1}), ValueError, "The id of 'a'"),
        (lambda: Vocab.from_file("vocab.txt", vocab_size=0), ValueError, "vocab_size"),
        (lambda: Vocab.from_dataset(ds.NumpySlicesDataset(["a"]), freq_range=(3, 1)), ValueError, "freq_range"),
        (lambda: Lookup({"a": 0}), TypeError, "must be a text.Vocab"),
        (lambda: Lookup(Vocab.from_list(["a"]), "[UNK]"), RuntimeError, "Add it to special_tokens"),
        (lambda: Lookup(Vocab.from_dict({"a": 300}), data_type=ds.int8), ValueError, "cannot hold ids up to 300"),
    ],
)
def test_bad_argument(make, error, phrase):
    with pytest.raises(error, match=phrase):
        make()
