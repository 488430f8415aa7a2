"""Transforms of sequences of tokens or ids."""

from typing import Any

import numpy as np

from streamlib._base import checks
from streamlib._base.randomness import Draws
from streamlib._graph.recipe import Recipe
from streamlib.transforms.arrays import ArrayTransform, Constant, as_array, fault, narrowed
from streamlib.transforms.base import Transform, recipe_of

from .strings import check_string


class Truncate(ArrayTransform):
    """Keep the first items of a sequence, or of each sequence in a batch.

    Args:
        max_seq_len: The most items to keep.

    Example:
        >>> ds.text.Truncate(2)([5, 6, 7]).tolist()
        [5, 6]
    """

    def __init__(self, max_seq_len: int) -> None:
        self.max_seq_len = checks.integer("max_seq_len", max_seq_len, 1)

    def _stack(self, rows: np.ndarray) -> np.ndarray:
        return _sequences(self, rows)[..., : self.max_seq_len].copy()


class AddToken(ArrayTransform):
    """Add a token to a sequence of tokens, or to each sequence in a batch.

    Args:
        token: The token to add.
        begin: Whether it goes at the beginning. Otherwise it goes at the end.

    Example:
        >>> ds.text.AddToken("[CLS]")(["hi"]).tolist()
        ['[CLS]', 'hi']
    """

    def __init__(self, token: str, begin: bool = True) -> None:
        self._token = Constant(self, "token", check_string("token", token))
        self.begin = checks.flag("begin", begin)

    def _recipe(self) -> Recipe:
        return recipe_of(self, token=self._token)

    def _stack(self, rows: np.ndarray) -> np.ndarray:
        token = np.full((*_sequences(self, rows).shape[:-1], 1), self._token.like(rows))
        return np.concatenate([token, rows] if self.begin else [rows, token], -1)


class TruncateSequencePair(Transform):
    """Shorten the longer of two columns of sequences until both fit. In a tie, the second is shortened.

    Args:
        max_length: The most items that the two may have together.

    Example:
        >>> [part.tolist() for part in ds.text.TruncateSequencePair(3)([1, 2], [3, 4])]
        [[1, 2], [3]]
    """

    def __init__(self, max_length: int) -> None:
        self.max_length = checks.integer("max_length", max_length, 0)

    def _row(self, draws: Draws, *values: Any) -> tuple[np.ndarray, np.ndarray]:
        if len(values) != 2:
            raise fault(self, f"Expected two inputs, but got {len(values)}. Check 'input_columns'.")
        first, second = (as_array(self, value) for value in values)
        if first.ndim != 1 or second.ndim != 1:
            raise fault(self, f"both columns should be of rank 1, got shapes {first.shape} and {second.shape}.")
        first = first[: max(self.max_length - len(second), (self.max_length + 1) // 2)]
        return narrowed(first.copy()), narrowed(second[: self.max_length - len(first)].copy())


def _sequences(owner: Transform, rows: np.ndarray) -> np.ndarray:
    if rows.ndim - 1 not in (1, 2):
        raise fault(owner, f"the input should be of dimension 1 or 2, got shape {rows.shape[1:]}. Tokenize it first.")
    return rows
