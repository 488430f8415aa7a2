"""Transforms of text, for `map` or to be called directly."""

from streamlib._base import compat

from .bert import BasicTokenizer, BertTokenizer, NormalizeForm, WordpieceTokenizer
from .sequences import AddToken, Truncate, TruncateSequencePair
from .splitting import UnicodeCharTokenizer, WhitespaceTokenizer
from .strings import to_bytes, to_str
from .to_number import ToNumber
from .vocab import Lookup, Vocab

__all__ = [
    "AddToken",
    "BasicTokenizer",
    "BertTokenizer",
    "Lookup",
    "NormalizeForm",
    "ToNumber",
    "Truncate",
    "TruncateSequencePair",
    "UnicodeCharTokenizer",
    "Vocab",
    "WhitespaceTokenizer",
    "WordpieceTokenizer",
    "to_bytes",
    "to_str",
]

__getattr__ = compat.module_getattr("text")
