import pickle
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import exact, output_of

from streamlib import text
from streamlib.text import BasicTokenizer, BertTokenizer, UnicodeCharTokenizer, WhitespaceTokenizer, WordpieceTokenizer

VOCAB = text.Vocab.from_list(
    ["[CLS]", "[unused1]", "un", "##aff", "##able", "cafe", "café", "中", "国", ",", "##s", "a"]
)
NFKC = text.NormalizeForm.NFKC


@pytest.mark.parametrize(
    ("tokenizer", "given", "expected"),
    [
        (WhitespaceTokenizer(), " a\u3000中国\x1cb\xa0c\u200bd\x85e ", ["a", "中国\x1cb", "c\u200bd", "e"]),
        (WhitespaceTokenizer(), "é b".encode(), ["é", "b"]),
        (UnicodeCharTokenizer(), "a\n中😀", ["a", "\n", "中", "😀"]),
        (BasicTokenizer(), "It's 5€，中文\u200bx[SEP]", ["It", "'", "s", "5€", "，", "中", "文", "x", "[SEP]"]),
        (BasicTokenizer(True), "Ａ\xadb\u200bİ ß ㈱ Σς ᾳ", ["abi", "ss", "(", "株", ")", "\u03c3\u03c3", "αι"]),
        (BasicTokenizer(True), "A [CLS] B [cls] [SEP]", ["a", "[CLS]", "b", "[", "cls", "]", "[SEP]"]),
        (BasicTokenizer(True, preserve_unused_token=False), "[CLS]", ["[", "cls", "]"]),
        (BasicTokenizer(False, True, NFKC), "Ａ \t c,,", ["A", "   ", "c", ",", ","]),
        (WordpieceTokenizer(VOCAB), ["unaffable", "unaffz", "", "cafés"], "un ##aff ##able [UNK] café ##s"),
        (WordpieceTokenizer(VOCAB, unknown_token=""), ["unaffz", "a"], "unaffz a"),
        (WordpieceTokenizer(VOCAB, max_bytes_per_token=4), ["café", "cafe"], "[UNK] cafe"),
        (WordpieceTokenizer(VOCAB, suffix_indicator=""), "中国", "中 国"),
        (BertTokenizer(VOCAB), "CAFÉ café, 中国", "[UNK] café , 中 国"),
        (BertTokenizer(VOCAB, lower_case=True), "CAFÉS，[CLS][unused1]", "cafe ##s , [CLS] [unused1]"),
        (BertTokenizer(VOCAB, unknown_token="?", keep_whitespace=True), "a  a", "a ? a"),
    ],
)
def test_tokens(tokenizer, given, expected):
    assert exact(tokenizer(given)) == exact(np.array(expected.split() if isinstance(expected, str) else expected))


@pytest.mark.parametrize(
    ("kind", "arguments", "given", "starts", "limits"),
    [
        (WhitespaceTokenizer, [], " a\u3000中国 e", [1, 5, 12], [2, 11, 13]),
        (UnicodeCharTokenizer, [], "a中😀", [0, 1, 4], [1, 4, 8]),
        (BasicTokenizer, [True], "É，x", [0, 1, 2], [1, 2, 3]),
        (WordpieceTokenizer, [VOCAB], ["cafés", "unaffz"], [0, 5, 0], [5, 6, 6]),
        (BertTokenizer, [VOCAB], "Hi, unaffable 中国", [0, 2, 4, 6, 9, 14, 17], [2, 3, 6, 9, 13, 17, 20]),
    ],
)
def test_offsets_and_empty_text(kind, arguments, given, starts, limits):
    tokenizer = kind(*arguments, with_offsets=True)
    expected = [kind(*arguments)(given), np.array(starts, np.uint32), np.array(limits, np.uint32)]
    assert exact(list(tokenizer(given))) == exact(expected)
    assert [each.tolist() for each in tokenizer("")] == [[""], [0], [0]]


def longest_pieces(word, vocab, mark):
    """WordPiece by its definition, as (piece, its text) pairs. None if the word cannot be cut."""
    pieces = []
    while word:
        prefix = mark if pieces else ""
        head = next((word[:end] for end in range(len(word), 0, -1) if prefix + word[:end] in vocab), None)
        if head is None:
            return None
        pieces.append((prefix + head, head))
        word = word[len(head) :]
    return pieces


LETTERS = "aé中😀# "


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    stems=st.lists(st.tuples(st.booleans(), st.text(LETTERS, min_size=1, max_size=2)), min_size=8, max_size=40),
    words=st.lists(st.text(LETTERS, min_size=1, max_size=4), min_size=1, max_size=8),
    mark=st.sampled_from(["##", "#", "é", ""]),
    most_bytes=st.sampled_from([0, 4, 100]),
)
def test_word_pieces_follow_the_definition_with_any_version_of_the_library(stems, words, mark, most_bytes):
    vocab = sorted({mark * continues + stem for continues, stem in stems})
    made = WordpieceTokenizer(text.Vocab.from_list(vocab), mark, most_bytes, with_offsets=True)
    for tokenizer in (made, pickle.loads(pickle.dumps(made))):
        for word in words:
            pieces = len(word.encode()) <= most_bytes and longest_pieces(word, vocab, mark)
            expected = [(piece, len(head.encode())) for piece, head in pieces or [("[UNK]", word)]]
            tokens, starts, limits = tokenizer(word)
            assert list(zip(tokens, limits - starts, strict=True)) == expected


def test_bad_input():
    with pytest.raises(RuntimeError, match=r"BertTokenizer: the input should be a scalar, got shape \(1,\)"):
        BertTokenizer(VOCAB)(["a"])
    with pytest.raises(RuntimeError, match="WhitespaceTokenizer: input is not string datatype"):
        WhitespaceTokenizer()(1)
    with pytest.raises(TypeError, match="normalization_form"):
        BertTokenizer(VOCAB, normalization_form="NFC")


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[tokenizers\]"'):
        BertTokenizer(VOCAB)


@pytest.mark.slow_except("fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_bert_input_in_workers_without_threads_or_warnings(tmp_path, method):
    program = """
        from streamlib import text, transforms

        def threads(ids):
            import psutil
            return ids, psutil.Process().num_threads()

        if __name__ == "__main__":
            ds.config.set_multiprocessing_start_method(sys.argv[1])
            vocab = text.Vocab.from_list(["中", "un", "##able"], ["[PAD]", "[UNK]", "[CLS]", "[SEP]"])
            tokenizer = text.BertTokenizer(vocab, lower_case=True)
            tokenizer("unable")  # used before the fork
            steps = [
                tokenizer, text.Truncate(3), text.AddToken("[CLS]"), text.AddToken("[SEP]", begin=False),
                text.Lookup(vocab, "[UNK]"), transforms.PadEnd([5]),
            ]
            data = ds.NumpySlicesDataset({"text": ["中Unable中", "?"] * 50}, shuffle=False)
            (ids, with_it), (_, without) = (
                next(iter(data.map([*each, threads], "text", ["ids", "threads"], num_parallel_workers=2).batch(100)))
                for each in (steps, [])
            )
            print(ids[-2:].tolist(), with_it.max() - without.max())
    """
    assert output_of(tmp_path, program, method) == "[[2, 4, 5, 6, 3], [2, 1, 3, 0, 0]] 0"
