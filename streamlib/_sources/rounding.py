"""Whole numbers, such as timestamps and ids, that lose digits in a narrow float."""

from collections.abc import Iterator

import numpy as np

from streamlib._io.records import Notice

_LOOKED_AT = 32  # of the numbers that have changed, in each call


def may_round(exact: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Which numbers are so large that this float type has gaps between whole ones."""
    return np.abs(exact) >= 2.0 ** (np.finfo(dtype).nmant + 1)


def rounded(name: str, exact: np.ndarray, narrow: np.ndarray, way_out: str) -> Iterator[Notice]:
    """A notice at the index of the first such number, if there is one.

    A number has lost nothing if the narrow type prints the same digits for it, as for 1e15. One beyond any integer type
    counts as a measurement.
    """
    if narrow.dtype.kind != "f" or narrow.itemsize >= 8:
        return
    large = np.flatnonzero(may_round(exact, narrow.dtype))
    numbers = exact[large]
    changed = large[(numbers != narrow[large]) & (numbers == np.rint(numbers)) & (np.abs(numbers) < 2.0**64)]
    for at in changed[:_LOOKED_AT].tolist():
        if float(np.format_float_scientific(narrow[at])) != exact[at]:
            change = f"{narrow.dtype} rounds the whole number {int(exact[at])} to {int(narrow[at])}"
            yield Notice(f"rounded: {name}", f"{change} in column {name!r}. {way_out}", at)
            return
