"""BERT's tokenizer and its two halves: text to words, and words to the pieces in a vocabulary."""

import re
import unicodedata
from enum import IntEnum
from itertools import accumulate, pairwise
from typing import Any

from streamlib._base import checks
from streamlib._graph.recipe import Recipe, digest
from streamlib.transforms.base import recipe_of
from streamlib.workers import needs_extra

from . import characters
from .splitting import PatternTokenizer, Span, Tokenizer, byte_length
from .strings import check_string
from .vocab import Vocab, ids_of

_SPECIAL = r"\[(?:CLS|SEP|UNK|PAD|MASK)\]"
_AROUND_SPECIAL = re.compile(f"({_SPECIAL})")

# The library wants its unknown token in the vocabulary, and `unknown_token` need not be.
_NO_MATCH = "\0no match\0"


class NormalizeForm(IntEnum):
    """Unicode's normal forms: `NFC`, `NFKC`, `NFD` and `NFKD`. `NONE` leaves the text as it is."""

    NONE = 0
    NFC = 1
    NFKC = 2
    NFD = 3
    NFKD = 4


class BasicTokenizer(PatternTokenizer):
    """Split text into words, punctuation marks and single Chinese characters.

    The input is one `str`, or UTF-8 `bytes`. Text without a token gives one empty token. Offsets count in the text as
    it is after lower-casing and normalising. With `lower_case`, each token comes once, whereas MindSpore repeats the
    text before `[CLS]` and the like.

    Args:
        lower_case: Whether to lower the case. That also applies NFKC and strips accents, in place of
            `normalization_form`.
        keep_whitespace: Whether each run of white space is a token too.
        normalization_form: The `NormalizeForm` that the text is brought into first.
        preserve_unused_token: Whether `[CLS]`, `[SEP]`, `[UNK]`, `[PAD]`, `[MASK]` and `[unused0]`, `[unused1]` and so
            on stay whole.
        with_offsets: Whether to add two uint32 columns: the UTF-8 byte at which each token starts, and that at which it
            ends.

    Example:
        >>> ds.text.BasicTokenizer(lower_case=True)("Café, please").tolist()
        ['cafe', ',', 'please']
    """

    def __init__(
        self,
        lower_case: bool = False,
        keep_whitespace: bool = False,
        normalization_form: NormalizeForm = NormalizeForm.NONE,
        preserve_unused_token: bool = True,
        with_offsets: bool = False,
    ) -> None:
        super().__init__(with_offsets)
        if not isinstance(normalization_form, NormalizeForm):
            raise TypeError(f"normalization_form must be a NormalizeForm, got {normalization_form!r}.")
        self._form: Any = normalization_form.name if normalization_form else None
        self._lower_case = checks.flag("lower_case", lower_case)
        self._preserve = checks.flag("preserve_unused_token", preserve_unused_token)
        alone = characters.standing_alone()
        kinds = [_SPECIAL, r"\[unused\d+\]"] if self._preserve else []
        kinds += [f"[{alone}]", rf"[^\s{alone}]+"]
        kinds += [r"\s+"] if checks.flag("keep_whitespace", keep_whitespace) else []
        self._pattern = re.compile("|".join(kinds))

    def _recipe(self) -> Recipe:
        return recipe_of(
            self,
            lower_case=self._lower_case,
            keep_whitespace=self._pattern.pattern.endswith(r"|\s+"),
            normalization_form=self._form or "NONE",
            preserve_unused_token=self._preserve,
        )

    def _normalized(self, text: str) -> str:
        if not self._lower_case:
            return characters.cleaned(unicodedata.normalize(self._form, text) if self._form else text)
        parts = _AROUND_SPECIAL.split(text) if self._preserve else [text]
        parts[::2] = map(characters.folded, parts[::2])
        return "".join(parts)

    def _tokens(self, text: str) -> list[str]:
        return super()._tokens(self._normalized(text))

    def _spans(self, text: str) -> list[Span]:
        return super()._spans(self._normalized(text))


class WordpieceTokenizer(Tokenizer):
    """Cut each word into the longest pieces that a vocabulary has.

    The input is a word or a 1-D array of words. A word that cannot be cut so is unknown. Offsets count within the word,
    and an unknown word has one pair of them, for the whole word; MindSpore gives it several, or the length of `[UNK]`.
    It needs the extra `tokenizers`.

    Args:
        vocab: The `Vocab` that holds the pieces.
        suffix_indicator: What a piece starts with in `vocab` if it continues a word.
        max_bytes_per_token: A word with more UTF-8 bytes than this is unknown.
        unknown_token: What an unknown word becomes. With "", the word stays as it is.
        with_offsets: Whether to add two uint32 columns: the UTF-8 byte at which each token starts, and that at which it
            ends.

    Example:
        >>> vocab = ds.text.Vocab.from_list(["un", "##able"], ["[UNK]"])
        >>> ds.text.WordpieceTokenizer(vocab)(["unable", "cafe"]).tolist()
        ['un', '##able', '[UNK]']
    """

    _max_axes = 1
    _long_suffixes: frozenset[str] = frozenset()  # pieces that only their mark makes too long for `_whole`

    def __init__(
        self,
        vocab: Vocab,
        suffix_indicator: str = "##",
        max_bytes_per_token: int = 100,
        unknown_token: str = "[UNK]",
        with_offsets: bool = False,
    ) -> None:
        super().__init__(with_offsets)
        self._mark = check_string("suffix_indicator", suffix_indicator)
        self._most_bytes = checks.integer("max_bytes_per_token", max_bytes_per_token, 0, 2**32 - 1)
        self._unknown = check_string("unknown_token", unknown_token)
        known = ids_of(vocab)
        self._whole = frozenset(word for word in known if 0 < byte_length(word) <= self._most_bytes)
        longest = self._most_bytes + byte_length(self._mark)
        marked = (word for word in known.keys() - self._whole if word.startswith(self._mark))
        if suffixes := frozenset(word for word in marked if byte_length(word) <= longest):
            self._long_suffixes = suffixes
        with needs_extra("tokenizers", "WordPiece tokenization"):
            from tokenizers import Tokenizer, models
        model = models.WordPiece(
            {word: number for number, word in enumerate([*known, _NO_MATCH])},
            unk_token=_NO_MATCH,
            continuing_subword_prefix=self._mark,
            max_input_chars_per_word=self._most_bytes,
        )
        # It is given one word at a time: its batch calls start threads, which a forked worker would lack.
        # Before 1.0 a model tokenizes by itself. From 1.0 on, only a compiled tokenizer does.
        self._model: Any = model if hasattr(model, "tokenize") else Tokenizer(model).compile()

    def _recipe(self) -> Recipe:
        return recipe_of(
            self,
            vocab=digest(sorted(self._whole | self._long_suffixes)),
            suffix_indicator=self._mark,
            max_bytes_per_token=self._most_bytes,
            unknown_token=self._unknown,
        )

    def _pieces(self, word: str) -> list[str] | None:
        pieces: list[Any] = self._model.tokenize(word) if byte_length(word) <= self._most_bytes else [_NO_MATCH]
        if pieces and not isinstance(pieces[0], str):  # `Token` objects, before 1.0
            pieces = [piece.value for piece in pieces]
        return None if _NO_MATCH in pieces else pieces

    def _tokens(self, text: str) -> list[str]:
        if text in self._whole:
            return [text]
        pieces = self._pieces(text)
        return [self._unknown or text] if pieces is None else pieces

    def _spans(self, text: str) -> list[Span]:
        if (pieces := self._pieces(text)) is None:
            return [(0, byte_length(text))]
        bare = pieces[:1] + [piece.removeprefix(self._mark) for piece in pieces[1:]]
        return list(pairwise(accumulate(map(byte_length, bare), initial=0)))


class BertTokenizer(Tokenizer):
    """Apply `BasicTokenizer`, and then `WordpieceTokenizer`.

    The input is one `str`, or UTF-8 `bytes`. Text without a token gives one empty token. Offsets count in the text as
    it is after lower-casing and normalising. It needs the extra `tokenizers`.

    Args:
        vocab: The `Vocab` that holds the pieces.
        suffix_indicator: What a piece starts with in `vocab` if it continues a word.
        max_bytes_per_token: A word with more UTF-8 bytes than this is unknown.
        unknown_token: What an unknown word becomes. With "", the word stays as it is.
        lower_case: Whether to lower the case. That also applies NFKC and strips accents, in place of
            `normalization_form`.
        keep_whitespace: Whether each run of white space is a token too.
        normalization_form: The `NormalizeForm` that the text is brought into first.
        preserve_unused_token: Whether `[CLS]`, `[SEP]`, `[UNK]`, `[PAD]`, `[MASK]` and `[unused0]`, `[unused1]` and so
            on stay whole.
        with_offsets: Whether to add two uint32 columns: the UTF-8 byte at which each token starts, and that at which it
            ends.

    Example:
        >>> vocab = ds.text.Vocab.from_list(["un", "##able"], ["[UNK]"])
        >>> ds.text.BertTokenizer(vocab, lower_case=True)("Unable?").tolist()
        ['un', '##able', '[UNK]']
    """

    def __init__(
        self,
        vocab: Vocab,
        suffix_indicator: str = "##",
        max_bytes_per_token: int = 100,
        unknown_token: str = "[UNK]",
        lower_case: bool = False,
        keep_whitespace: bool = False,
        normalization_form: NormalizeForm = NormalizeForm.NONE,
        preserve_unused_token: bool = True,
        with_offsets: bool = False,
    ) -> None:
        super().__init__(with_offsets)
        self._words = BasicTokenizer(lower_case, keep_whitespace, normalization_form, preserve_unused_token)
        self._pieces = WordpieceTokenizer(vocab, suffix_indicator, max_bytes_per_token, unknown_token)

    def _recipe(self) -> Recipe:
        return Recipe("BertTokenizer", {"with_offsets": self.with_offsets}, [self._words, self._pieces])

    def _tokens(self, text: str) -> list[str]:
        return [piece for word in self._words._tokens(text) for piece in self._pieces._tokens(word)]

    def _spans(self, text: str) -> list[Span]:
        words = zip(self._words._tokens(text), self._words._spans(text), strict=True)
        return [(at + start, at + limit) for word, (at, _) in words for start, limit in self._pieces._spans(word)]
