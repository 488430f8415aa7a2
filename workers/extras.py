"""The error for an optional library that is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Wrap the imports of an extra, so that a missing library says how to install it.

    Args:
        extra: Its name in setup.cfg, such as "ray".
        feature: What the user asked for. The message begins with it.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{feature} needs the {extra} extra ({error}). "
            f'Install it with `pip install ".[{extra}]"` in your clone of streamlib.',
            name=error.name,
        ) from error
