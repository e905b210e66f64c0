"""The two ways in which fedward fails on purpose."""

import difflib
import errno
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager


class UserError(Exception):
    """A mistake that the user can mend. Its message names the cause and the cure, and may name a site's files."""


class RunFailed(Exception):
    """A federation started but could not finish. It is `resumable` where trying again may be all that it needs."""

    def __init__(self, message: str, resumable: bool = False) -> None:
        super().__init__(message)
        self.resumable = resumable


def is_disk_full(error: BaseException | None) -> bool:
    """Whether an error, or one behind it, came from a full disk. Some libraries keep only the system's words."""
    signs = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT)]
    while error is not None:
        if any(sign in str(error) for sign in signs):
            return True
        error = error.__cause__ or error.__context__
    return False


@contextmanager
def needing_extra(extra: str, what: str) -> Iterator[None]:
    """Around the imports of an optional dependency."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(f"{what} needs the package '{error.name}'. Run: pip install 'fedward[{extra}]'") from error


def suggestion(given: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known name, or else all of them."""
    names = sorted(known)
    close = difflib.get_close_matches(given.lower(), names, n=1)
    return f"Did you mean '{close[0]}'?" if close else f"Choose from: {', '.join(names)}."


def some_of(items: Sequence[object], most: int = 5, separator: str = ", ") -> str:
    shown = separator.join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown}{separator}and {len(items) - most} more"
