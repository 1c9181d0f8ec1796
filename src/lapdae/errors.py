"""The one exception that a caller is expected to meet."""

from collections.abc import Iterator
from contextlib import contextmanager


class LapdaeError(Exception):
    """A mistake that the user can mend. The message is one line with the cause and the remedy."""


@contextmanager
def missing_extra(name: str) -> Iterator[None]:
    """Around the import of an optional dependency."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise LapdaeError(f"This needs {error.name}: install it with pip install 'lapdae[{name}]'.") from error
