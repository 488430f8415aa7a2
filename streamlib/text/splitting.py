"""What a tokenizer is, and the two that only cut."""

import re
from abc import abstractmethod
from typing import Any

import numpy as np

from streamlib._base import checks
from streamlib._base.randomness import Draws
from streamlib.transforms.arrays import fault, only
from streamlib.transforms.base import Transform

from .strings import strings_of

Span = tuple[int, int]


class Tokenizer(Transform):
    """Text to an array of tokens and, `with_offsets`, two more: the UTF-8 byte at which each starts and ends.

    Text without a token gives one empty token, as in MindSpore.
    A subclass writes the hooks `_tokens` and `_spans`.
    """

    _max_axes = 0

    def __init__(self, with_offsets: bool = False) -> None:
        self.with_offsets = checks.flag("with_offsets", with_offsets)

    @abstractmethod
    def _tokens(self, text: str) -> list[str]: ...

    @abstractmethod
    def _spans(self, text: str) -> list[Span]:
        """One for each token."""

    def _row(self, draws: Draws, *values: Any) -> Any:
        texts, shape = strings_of(type(self).__name__, only(self, values))
        if len(shape) > self._max_axes:
            wanted = "a scalar or a 1D array" if self._max_axes else "a scalar"
            raise fault(self, f"the input should be {wanted}, got shape {shape}. Tokenize before `batch`.")
        tokens = np.array([token for text in texts for token in self._tokens(text)] or [""], str)
        if not self.with_offsets:
            return tokens
        starts, limits = zip(*[span for text in texts for span in self._spans(text)] or [(0, 0)], strict=True)
        return tokens, np.array(starts, np.uint32), np.array(limits, np.uint32)


class PatternTokenizer(Tokenizer):
    """The tokens are the matches of a pattern."""

    _pattern: re.Pattern[str]

    def _tokens(self, text: str) -> list[str]:
        return self._pattern.findall(text)

    def _spans(self, text: str) -> list[Span]:
        spans, character, limit = [], 0, 0
        for match in self._pattern.finditer(text):
            start = limit + byte_length(text[character : match.start()])
            character, limit = match.end(), start + byte_length(match[0])
            spans.append((start, limit))
        return spans


class WhitespaceTokenizer(PatternTokenizer):
    """Split text at Unicode white space.

    The input is one `str`, or UTF-8 `bytes`. Text without a token gives one empty token.

    Args:
        with_offsets: Whether to add two uint32 columns: the UTF-8 byte at which each token starts, and that at which it
            ends.

    Example:
        >>> ds.text.WhitespaceTokenizer()("a  fine day").tolist()
        ['a', 'fine', 'day']
    """

    _pattern = re.compile(r"[\S\x1c-\x1f]+")  # Python alone counts those four as white space


class UnicodeCharTokenizer(PatternTokenizer):
    """Make a token of each code point.

    The input is one `str`, or UTF-8 `bytes`. Text without a token gives one empty token.

    Args:
        with_offsets: Whether to add two uint32 columns: the UTF-8 byte at which each token starts, and that at which it
            ends.

    Example:
        >>> ds.text.UnicodeCharTokenizer()("né").tolist()
        ['n', 'é']
    """

    _pattern = re.compile(".", re.DOTALL)


def byte_length(text: str) -> int:
    return len(text.encode())
