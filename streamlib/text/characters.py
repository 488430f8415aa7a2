"""How BERT classes and rewrites single characters."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache
from itertools import groupby

_ASCII_SYMBOLS = r"!-/:-@\[-`{-~"
_IDEOGRAPHS = r"\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002a6df\U0002a700-\U0002ceaf\U0002f800-\U0002fa1f"
# Unicode's Default_Ignorable_Code_Point, which `unicodedata` does not give.
_IGNORABLE = re.compile(
    r"[\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f\u3164\ufe00-\ufe0f"
    r"\ufeff\uffa0\ufff0-\ufff8\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)


@cache
def standing_alone() -> str:
    """The characters that are a word by themselves, for use inside a pattern's brackets."""
    ranges = []
    codes = range(0x80, 0x20000)  # the later planes hold no punctuation
    for punctuation, run in groupby(codes, lambda code: unicodedata.category(chr(code))[0] == "P"):
        if punctuation:
            found = list(run)
            ranges.append(f"{found[0]:c}-{found[-1]:c}")
    return _ASCII_SYMBOLS + _IDEOGRAPHS + "".join(ranges)


class _Table(dict[int, str]):
    """For `str.translate`. It works each character out when it first meets it."""

    def __init__(self, rewrite: Callable[[str], str]) -> None:
        self._rewrite = rewrite

    def __missing__(self, code: int) -> str:
        self[code] = self._rewrite(chr(code))
        return self[code]


def _cleaned(character: str) -> str:
    return " " if unicodedata.category(character) in ("Cc", "Cf") else character


def _folded(text: str) -> str:
    for _ in range(2):  # folding can undo the normal form, and the normal form can bring out capitals
        text = unicodedata.normalize("NFKC", text).casefold()
    text = unicodedata.normalize("NFD", _IGNORABLE.sub("", text))
    return "".join(_cleaned(character) for character in text if unicodedata.category(character) != "Mn")


_CLEANED, _FOLDED = _Table(_cleaned), _Table(_folded)


def cleaned(text: str) -> str:
    """With a space for each control or format character."""
    return text if text.isprintable() else text.translate(_CLEANED)


def folded(text: str) -> str:
    """Cleaned, in Unicode's NFKC_Casefold form, and without accents."""
    return text.translate(_FOLDED)
