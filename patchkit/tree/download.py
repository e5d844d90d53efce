"""Downloads, and finding a release on pip's index. Standard library only, since patchkit.pyz runs it."""

from __future__ import annotations

import base64
import configparser
import os
import re
import ssl
import string
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from html.parser import HTMLParser
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import quote, unquote, urljoin, urlsplit
from urllib.request import Request, urlopen

from patchkit.core.errors import BadInput, CannotRun
from patchkit.tree.archive import MAX_UNPACKED_BYTES

Progress = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]

_OFFLINE = "connect once, and the source is cached; or name a copy of it with `apply --from DIR`"


class NotFound(BadInput):
    pass


def download(url: str, target: Path, progress: Progress) -> None:
    name = unquote(urlsplit(url).path.rpartition("/")[2])
    with _open(url) as response, target.open("wb") as stream:
        size = int(response.headers.get("Content-Length") or 0)
        with progress(f"Downloading {name}", size) as advance:
            while chunk := _read(response, url):
                stream.write(chunk)
                advance(len(chunk))
                if max(size, stream.tell()) > MAX_UNPACKED_BYTES:
                    raise BadInput(f"{name} is over the limit of {MAX_UNPACKED_BYTES >> 30} GiB")
        if stream.tell() < size:
            raise CannotRun(f"the download of {name} broke off", hint="run the command again")


def sdist_url(release: str) -> str:
    """The source archive of NAME==VERSION. Nothing in it is run, as `pip download` would."""
    name, _, version = release.partition("==")
    name = re.sub(r"[-_.]+", "-", name).lower()
    wanted = re.compile(rf"{name.replace('-', '[-_.]+')}-{re.escape(version)}\.(tar\.\w+|tgz|zip)", re.I)
    unreachable = None
    for index in indexes():
        page = f"{index.rstrip('/')}/{name}/"
        try:
            with _open(page + "index.html" * page.startswith("file:")) as response:
                links = _Links(b"".join(iter(lambda: _read(response, page), b"")))  # noqa: B023
        except NotFound:
            continue
        except CannotRun as error:
            unreachable = unreachable or error
            continue
        for link in links.found:
            if wanted.fullmatch(unquote(urlsplit(link).path.rpartition("/")[2])):
                return urljoin(page, link).partition("#")[0]
    raise unreachable or NotFound(f"pip's index has no source archive of {release}", hint="check the version")


def _pip_setting(name: str) -> str:
    """A setting from pip's environment variables and files, in pip's order."""
    if value := os.environ.get(f"PIP_{name.upper().replace('-', '_')}"):
        return value
    env, home = os.environ.get, os.path.expanduser("~")
    file = "pip.ini" if os.name == "nt" else "pip.conf"
    site = [*env("XDG_CONFIG_DIRS", "/etc/xdg").split(os.pathsep), "/Library/Application Support"]
    user = [
        f"{home}/Library/Application Support",
        env("APPDATA") or env("XDG_CONFIG_HOME", f"{home}/.config"),
    ]
    folders = [f"{base}/pip" for base in (*site, env("PROGRAMDATA", "/etc/xdg"))] + ["/etc", f"{home}/.pip"]
    files = [f"{folder}/{file}" for folder in (*folders, *(f"{base}/pip" for base in user), sys.prefix)]
    config = configparser.RawConfigParser(strict=False)
    try:
        config.read([] if env("PIP_CONFIG_FILE") == os.devnull else [*files, env("PIP_CONFIG_FILE", "")])
    except configparser.Error as error:
        raise BadInput(f"cannot read pip's configuration: {error}") from error
    keys = [
        (part, key) for part in ("download", "install", "global") for key in (name, name.replace("-", "_"))
    ]
    return next((config.get(*key) for key in keys if config.has_option(*key)), "")


def indexes() -> list[str]:
    from patchkit.tree.public_index import PUBLIC_INDEX

    return [_pip_setting("index-url") or PUBLIC_INDEX, *_pip_setting("extra-index-url").split()]


class _Links(HTMLParser):
    def __init__(self, page: bytes) -> None:
        super().__init__()
        self.found: list[str] = []
        self.feed(page.decode("utf-8", "replace"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (link := dict(attrs).get("href")):
            self.found.append(link)


def _without_password(url: str) -> str:
    return re.sub(r"^(\w+://)[^/]*@", r"\1", url)


def _open(url: str) -> Any:
    plain, parts = _without_password(url), urlsplit(url)
    request = Request(quote(plain, safe=string.punctuation), headers={"Accept": "text/html, */*"})
    if parts.username:
        login = unquote(f"{parts.username}:{parts.password or ''}").encode()
        request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(login).decode()}")
    context = (
        ssl.create_default_context(cafile=_pip_setting("cert") or None) if parts.scheme == "https" else None
    )
    try:
        return urlopen(request, timeout=120, context=context)
    except (OSError, HTTPException, ValueError) as error:
        reason = error.reason if isinstance(error, URLError) else error
        if isinstance(reason, FileNotFoundError) or (isinstance(error, HTTPError) and error.code == 404):
            raise NotFound(f"there is nothing at {plain}") from error
        raise CannotRun(f"cannot fetch {plain}: {reason}", hint=_OFFLINE) from error


def _read(response: Any, url: str) -> bytes:
    try:
        return bytes(response.read(1 << 18))
    except (OSError, HTTPException) as error:
        raise CannotRun(f"cannot fetch {_without_password(url)}: {error}", hint=_OFFLINE) from error
