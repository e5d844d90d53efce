"""Turning the errors of the file system into patchkit's own."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from patchkit.core.errors import BadInput, CannotRun, Place


@contextmanager
def system_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not str(error).startswith("Symlink loop"):  # how Path.resolve says it before Python 3.13
            raise
        raise BadInput(str(error)) from error
    except BrokenPipeError:
        raise  # the reader of the output has gone, so there is nobody to tell
    except OSError as error:
        place = Place(str(error.filename)) if error.filename else None
        raise CannotRun(error.strerror or str(error), place) from error
