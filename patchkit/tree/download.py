"""Downloads. Standard library only, since patchkit.pyz runs it."""

from __future__ import annotations

import ssl
import string
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property
from http.client import HTTPException, HTTPSConnection, IncompleteRead
from pathlib import Path
from typing import Any, TypeVar
from urllib.error import HTTPError, URLError
from urllib.parse import quote, unquote
from urllib.request import HTTPSHandler, OpenerDirector, Request, build_opener

from patchkit.core.errors import BadInput, CannotRun, PatchkitError
from patchkit.core.urls import split_login
from patchkit.tree.archive import MAX_UNPACKED_BYTES
from patchkit.tree.logins import Logins
from patchkit.tree.pip_config import pip_setting

Progress = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]
_T = TypeVar("_T")

_OFFLINE = "connect once, and the source is cached; or name a copy of it with `apply --from DIR`"
_TRANSIENT = (429, 500, 502, 503, 504, 520, 527)  # statuses that a second try may not meet
_RETRIES = 5
_LONGEST_WAIT = 60  # seconds


class NotFound(BadInput):
    pass


class _Failed(Exception):
    """Wraps an error of the network, to tell it from one of the disk."""


class Client:
    """Fetches a URL that the user named, and those that it leads to."""

    def __init__(self, named: str) -> None:
        self._named = named

    def read(self, url: str) -> tuple[str, bytes]:
        """A page's URL after any redirects, and its text."""
        return self._fetch(url, lambda response: (response.url, _network(response.read)))

    def download(self, url: str, target: Path, progress: Progress) -> None:
        name = unquote(split_login(url)[0].partition("?")[0].rpartition("/")[2])

        def save(response: Any) -> None:
            size = getattr(response, "length", None) or 0
            with target.open("wb") as stream, progress(f"Downloading {name}", size) as advance:
                while chunk := _network(lambda: response.read(1 << 18)):
                    stream.write(chunk)
                    advance(len(chunk))
                    if max(size, stream.tell()) > MAX_UNPACKED_BYTES:
                        raise BadInput(f"{name} is over the limit of {MAX_UNPACKED_BYTES >> 30} GiB")
                if stream.tell() < size:
                    raise _Failed(IncompleteRead(b""))

        self._fetch(url, save)

    def _fetch(self, url: str, take: Callable[[Any], _T]) -> _T:
        def connect() -> Any:
            request = Request(quote(url, safe=string.punctuation), headers={"Accept": "text/html, */*"})
            return self._opener.open(request, timeout=120)

        setting = pip_setting("retries")
        retries = int(setting) if setting.isdecimal() else _RETRIES
        attempt = 0
        while True:
            try:
                with _network(connect) as response:
                    return take(response)
            except _Failed as failure:
                error = failure.args[0]
                if attempt >= retries or not _is_transient(error):
                    raise _explained(error, split_login(url)[0]) from None
                time.sleep(_wait(error, attempt))
                attempt += 1

    @cached_property
    def _opener(self) -> OpenerDirector:
        return build_opener(Logins(self._named), _Https())


class _Https(HTTPSHandler):
    """Loads pip's certificates when they are needed, which may be only after a redirect."""

    def https_open(self, req: Request) -> Any:
        cert = pip_setting("cert") or None
        try:
            context = ssl.create_default_context(cafile=cert)
        except OSError as error:
            raise CannotRun(f"cannot read pip's certificates in {cert}: {error}") from None
        return self.do_open(HTTPSConnection, req, context=context)


def _network(action: Callable[[], _T]) -> _T:
    try:
        return action()
    except HTTPError as error:
        error.close()
        raise _Failed(error) from None
    except (OSError, HTTPException, ValueError) as error:
        raise _Failed(error.reason if isinstance(error, URLError) else error) from None


def _is_transient(error: object) -> bool:
    """A machine that is offline is told so at once."""
    if isinstance(error, HTTPError):
        return error.code in _TRANSIENT
    return isinstance(error, ConnectionResetError | ConnectionAbortedError | IncompleteRead)


def _wait(error: object, attempt: int) -> float:
    asked = error.headers.get("Retry-After", "").strip() if isinstance(error, HTTPError) else ""
    return min(float(asked) if asked.isdecimal() else 2.0 ** min(attempt - 2, 10), _LONGEST_WAIT)


def _explained(error: object, url: str) -> PatchkitError:
    status = error.code if isinstance(error, HTTPError) else 0
    url = url.partition("?")[0]  # a signed link has its secret there
    if status == 404 or isinstance(error, FileNotFoundError):
        return NotFound(f"there is nothing at {url}")
    if isinstance(error, IncompleteRead):
        return CannotRun(f"the download of {url} broke off", hint="run the command again")
    hint = "give the right login in the URL, or in ~/.netrc" if status in (401, 403) else _OFFLINE
    return CannotRun(f"cannot fetch {url}: {error}", hint=hint)
