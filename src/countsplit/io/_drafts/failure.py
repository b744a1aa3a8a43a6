"""A failed write, kept from the library that asked for it."""

from collections.abc import Iterator
from contextlib import contextmanager


class FirstFailure:
    """Why a store was given up, if it was."""

    def __init__(self) -> None:
        self.error: BaseException | None = None

    def record(self, error: BaseException) -> None:
        """Give up the store."""
        self.error = self.error or error

    @contextmanager
    def held_back(self) -> Iterator[None]:
        """Record an error of the enclosed write in place of raising it."""
        try:
            yield
        except OSError as error:
            self.record(error)

    def check(self) -> None:
        """Raise the error, if there was one."""
        if self.error:
            raise self.error
