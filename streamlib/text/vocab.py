"""Vocabularies, and the transform that looks tokens up in one."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import repeat
from math import inf
from pathlib import Path
from typing import Any, Self

import numpy as np

from streamlib._api.dataset import Dataset
from streamlib._base import checks
from streamlib._base.dtypes import int32
from streamlib._base.randomness import Draws
from streamlib._data.columns import Cells, Column, RaggedColumn, Text, offsets_of
from streamlib._graph.recipe import Recipe, digest
from streamlib.transforms.arrays import fault, number_type, only
from streamlib.transforms.base import Transform, recipe_of

from .strings import check_string, strings_of

_MOST_ID = 2**31 - 1


class Vocab:
    """Tokens and their ids. Make one with a `from_` method. It never changes afterwards.

    Args:
        word_dict: A dict from each token to its id, which is from 0 to 2**31 - 1.

    Example:
        >>> vocab = ds.text.Vocab.from_list(["un", "##able"], ["[UNK]"])
        >>> vocab.vocab()
        {'[UNK]': 0, 'un': 1, '##able': 2}
    """

    def __init__(self, word_dict: Mapping[str, int]) -> None:
        if not isinstance(word_dict, Mapping):
            raise TypeError(f"word_dict must be a dict from token to id, got {word_dict!r:.80}.")
        self._ids = {
            check_string("Each token", token): checks.integer(f"The id of {token!r}", number, 0, _MOST_ID)
            for token, number in word_dict.items()
        }

    @classmethod
    def from_dict(cls, word_dict: Mapping[str, int]) -> Self:
        """Make a vocabulary with the ids that you give.

        Args:
            word_dict: A dict from each token to its id, which is from 0 to 2**31 - 1.
        """
        return cls(word_dict)

    @classmethod
    def from_list(
        cls, word_list: Sequence[str], special_tokens: Sequence[str] | None = None, special_first: bool = True
    ) -> Self:
        """Make a vocabulary whose ids count from 0, in the order of a list.

        Args:
            word_list: The tokens, each of them once.
            special_tokens: More tokens, such as `[PAD]`. None of them may be among the others.
            special_first: Whether the special tokens get the first ids. Otherwise they get the last.
        """
        words, special = _token_list("word_list", word_list), _special(special_tokens)
        if both := sorted(set(special).intersection(words)):
            raise ValueError(
                f"special_tokens and the other tokens contain duplicate word {both[0]!r}. Take it out of one of them."
            )
        tokens = special + words if checks.flag("special_first", special_first) else words + special
        return cls({token: number for number, token in enumerate(tokens)})

    @classmethod
    def from_file(
        cls,
        file_path: str | os.PathLike[str],
        delimiter: str = "",
        vocab_size: int | None = None,
        special_tokens: Sequence[str] | None = None,
        special_first: bool = True,
    ) -> Self:
        """Make a vocabulary from a UTF-8 file with one token on each line. The ids count from 0.

        A BOM, CRLF line ends and empty lines at the end change nothing. Because a token's line gives its id, these are
        errors that name the line: an empty line before the last token, a repeated token, and a token that starts or
        ends with a space or tab. A single space or tab is a token. MindSpore instead keeps the BOM, the CR and the
        spaces in its tokens, and makes a token of an empty line.

        Args:
            file_path: The file.
            delimiter: A token ends at the first of any of these characters on its line.
            vocab_size: How many lines to read. The default is all of them.
            special_tokens: More tokens, such as `[PAD]`. None of them may be among the others.
            special_first: Whether the special tokens get the first ids. Otherwise they get the last.
        """
        size = None if vocab_size is None else checks.integer("vocab_size", vocab_size, 1)
        words = _read(Path(file_path), check_string("delimiter", delimiter), size)
        return cls.from_list(words, special_tokens, special_first)

    @classmethod
    def from_dataset(
        cls,
        dataset: Dataset,
        columns: str | Sequence[str] | None = None,
        freq_range: tuple[int | None, int | None] | None = None,
        top_k: int | None = None,
        special_tokens: Sequence[str] | None = None,
        special_first: bool = True,
    ) -> Self:
        """Make a vocabulary from one epoch of a dataset. Tokens are ranked by their count, and then by code point.

        Args:
            dataset: A dataset whose text is tokenized already.
            columns: The columns to count. The default is all of them.
            freq_range: The (least, most) times that a token may occur, both included. Either may be None.
            top_k: How many of the commonest tokens to keep. The default is all of them.
            special_tokens: More tokens, such as `[PAD]`. None of them may be among the others.
            special_first: Whether the special tokens get the first ids. Otherwise they get the last.

        Example:
            >>> data = ds.NumpySlicesDataset({"word": ["a", "b", "b"]})
            >>> ds.text.Vocab.from_dataset(data).vocab()
            {'b': 0, 'a': 1}
        """
        if not isinstance(dataset, Dataset):
            raise TypeError(f"dataset must be a Dataset, got {dataset!r:.80}.")
        least, most = _frequencies(freq_range)
        size = None if top_k is None else checks.integer("top_k", top_k, 1)
        cls.from_list([], special_tokens, special_first)  # a bad argument fails now, not after the epoch
        names = dataset.get_col_names() if columns is None else checks.names("columns", columns)
        prefixes = [f"Vocab.from_dataset, column {name!r}" for name in names]
        counts: Counter[str] = Counter()
        for row in dataset.create_tuple_iterator(names, num_epochs=1, output_numpy=True):
            for prefix, cell in zip(prefixes, row, strict=True):
                counts.update(strings_of(prefix, cell)[0])
        ranked = sorted((-count, token) for token, count in counts.items() if least <= count <= most)
        return cls.from_list([token for _, token in ranked[:size]], special_tokens, special_first)

    def vocab(self) -> dict[str, int]:
        """Return a new dict from each token to its id."""
        return dict(self._ids)

    def tokens_to_ids(self, tokens: str | Sequence[str] | np.ndarray) -> int | list[int]:
        """Return the id of each token, or -1 for an unknown one. As in MindSpore, a list of one gives a bare id.

        Args:
            tokens: A token, or a list or array of them.
        """
        return _bare([self._ids.get(check_string("Each token", token), -1) for token in _listed(tokens)])

    def ids_to_tokens(self, ids: int | Sequence[int] | np.ndarray) -> str | list[str]:
        """Return the token of each id, or an empty string for an unknown one.

        As in MindSpore, a list of one gives a bare token.

        Args:
            ids: An id, or a list or array of them.
        """
        return _bare([self._tokens.get(checks.integer("ids", number, 0), "") for number in _listed(ids)])

    def _recipe(self) -> Recipe:
        return Recipe("Vocab", {"word_dict": digest(self._ids)})

    @cached_property
    def _tokens(self) -> dict[int, str]:
        return {number: token for token, number in reversed(self._ids.items())}


class Lookup(Transform):
    """Replace each token, a `str` or UTF-8 `bytes`, with its id.

    Args:
        vocab: The `Vocab` that holds the ids.
        unknown_token: The token whose id is given to any token that `vocab` lacks. Without it, such a token is an
            error.
        data_type: The type of the ids. One that is too narrow for them is an error; MindSpore wraps them.

    Example:
        >>> vocab = ds.text.Vocab.from_list(["un", "##able"], ["[UNK]"])
        >>> ds.text.Lookup(vocab, "[UNK]")(["un", "cafe"]).tolist()
        [1, 0]
    """

    def __init__(self, vocab: Vocab, unknown_token: str | None = None, data_type: Any = int32) -> None:
        self._ids = ids_of(vocab)
        self.data_type = number_type("data_type", data_type)
        if unknown_token is not None and check_string("unknown_token", unknown_token) not in self._ids:
            raise RuntimeError(f"unknown_token {unknown_token!r} doesn't exist in vocab. Add it to special_tokens.")
        self._unknown = None if unknown_token is None else self._ids[unknown_token]
        ids = np.fromiter(self._ids.values(), np.int64)
        with np.errstate(over="ignore"):
            if (ids.astype(self.data_type) != ids).any():
                raise ValueError(f"data_type {self.data_type} cannot hold ids up to {ids.max()}. Pass a wider one.")

    def _recipe(self) -> Recipe:
        return recipe_of(self, vocab=digest(self._ids), unknown_token=self._unknown)

    def _row(self, draws: Draws, *values: Any) -> np.ndarray:
        tokens, shape = strings_of("Lookup", only(self, values))
        if (ids := self._found(tokens)) is None:
            token = next(token for token in tokens if token not in self._ids)
            raise fault(self, f"token {token!r:.80} doesn't exist in vocab. Add it, or pass unknown_token.")
        return ids.reshape(shape)

    def _column(self, draws: Draws, column: Column) -> Column | None:
        if isinstance(column, Text):
            return self._found(column.strings())
        if isinstance(column, Cells) and all(map(_is_token_list, column.items)):
            ids = self._found([token for cell in column.items for token in cell.tolist()])
            return None if ids is None else RaggedColumn(ids, offsets_of(list(map(len, column.items))))
        if type(column) is RaggedColumn and _is_token_list(column.values):
            ids = self._found(column.values.tolist())
            return None if ids is None else RaggedColumn(ids, column.offsets)
        if isinstance(column, np.ndarray) and column.dtype.kind == "U":
            ids = self._found(column.ravel().tolist())
            return None if ids is None else ids.reshape(column.shape)
        return None

    def _found(self, tokens: list[str]) -> np.ndarray | None:
        ids = list(map(self._ids.get, tokens, repeat(self._unknown)))
        return None if self._unknown is None and None in ids else np.array(ids, self.data_type)


def ids_of(vocab: Any) -> dict[str, int]:
    if not isinstance(vocab, Vocab):
        raise TypeError(f"vocab must be a text.Vocab, such as Vocab.from_file(path), got {vocab!r:.80}.")
    return vocab._ids  # noqa: SLF001 (not a copy, so that its transforms share it)


def _read(path: Path, delimiter: str, size: int | None) -> list[str]:
    """A line's number is its id, so whatever leaves that or its token in doubt is an error."""
    prefix = f"Failed to parse vocabulary file {str(path)!r}"
    try:
        text = path.read_text("utf-8-sig").rstrip("\n")
    except UnicodeDecodeError as error:
        raise RuntimeError(f"{prefix}: {error}. Save it as UTF-8.") from None
    if not text:
        raise RuntimeError(f"{prefix}: it holds no tokens.")
    ending = re.compile(f"[{re.escape(delimiter)}].*") if delimiter else None
    lines: dict[str, int] = {}
    for number, line in enumerate(text.split("\n")[:size], 1):  # not splitlines(): U+2028 is a token of BERT's
        token = ending.sub("", line) if ending else line
        if not token:
            complaint = "there is no token. Delete the line or, to keep the ids after it, write a placeholder there"
        elif token in lines:
            complaint = f"duplicate word {token!r}, as on line {lines[token]}. Rename or delete one"
        elif len(token) > 1 and token != token.strip(" \t"):  # one space is a token in a vocabulary of characters
            complaint = (
                f"{token!r} starts or ends with white space. Remove that or, if it is meant, use Vocab.from_list"
            )
        else:
            lines[token] = number
            continue
        raise RuntimeError(f"{prefix}, line {number}: {complaint}.")
    return list(lines)


def _token_list(name: str, value: Any) -> list[str]:
    if not isinstance(value, list | tuple):
        raise TypeError(f"{name} must be a list of str, got {value!r:.80}.")
    tokens = [check_string(f"Each item of {name}", token) for token in value]
    if twice := checks.repeated(tokens):
        raise ValueError(f"{name} contains duplicate word {twice[0]!r}. List each token once.")
    return tokens


def _special(tokens: Any) -> list[str]:
    return [] if tokens is None else _token_list("special_tokens", tokens)


def _frequencies(given: Any) -> tuple[int, float]:
    if given is None:
        return 0, inf
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise TypeError(f"freq_range must be a pair (least, most) of ints or None, got {given!r}.")
    least = 0 if given[0] is None else checks.integer("freq_range[0]", given[0], 0)
    return least, inf if given[1] is None else checks.integer("freq_range[1]", given[1], least)


def _listed(value: Any) -> Sequence[Any]:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    return value if isinstance(value, list | tuple) else [value]


def _bare(items: list[Any]) -> Any:
    return items[0] if len(items) == 1 else items


def _is_token_list(cell: Any) -> bool:
    return type(cell) is np.ndarray and cell.dtype.kind == "U" and cell.ndim == 1
