"""Transforms of text, for `map` or to be called directly. Text may be `str` or UTF-8 `bytes`."""

from streamlib._base import compat

from .bert import BasicTokenizer as BasicTokenizer
from .bert import BertTokenizer as BertTokenizer
from .bert import NormalizeForm as NormalizeForm
from .bert import WordpieceTokenizer as WordpieceTokenizer
from .sequences import AddToken as AddToken
from .sequences import Truncate as Truncate
from .sequences import TruncateSequencePair as TruncateSequencePair
from .splitting import UnicodeCharTokenizer as UnicodeCharTokenizer
from .splitting import WhitespaceTokenizer as WhitespaceTokenizer
from .strings import to_bytes as to_bytes
from .strings import to_str as to_str
from .to_number import ToNumber as ToNumber
from .vocab import Lookup as Lookup
from .vocab import Vocab as Vocab

__all__ = [name for name, value in globals().items() if callable(value)]  # the classes and functions above
__getattr__ = compat.module_getattr("text")
