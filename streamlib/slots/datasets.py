"""Paddle's slot datasets."""

import os
from collections.abc import Iterable
from typing import Any

from .check import check_slots
from .generators import DataGenerator

__all__ = ["InMemoryDataset"]


class InMemoryDataset:
    """Where Paddle programs look for the slot check. It does not load slot files."""

    def _check_use_var_with_data_generator(
        self, var_list: Iterable[Any], data_generator_class: DataGenerator, test_file: str | os.PathLike[str]
    ) -> None:
        """`check_slots`, under Paddle's names. `data_generator_class` is an instance, not a class."""
        check_slots(var_list, data_generator_class, test_file)
