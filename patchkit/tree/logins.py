"""Choosing the login for a request: the URL's own if it goes to that server, or else one from .netrc."""

from __future__ import annotations

import base64
import netrc
import os
from contextlib import suppress
from urllib.parse import unquote, urlsplit
from urllib.request import BaseHandler, Request

from patchkit.core.urls import split_login

_Server = tuple[str, str, int]
_PORTS = {"http": 80, "https": 443}


class Logins(BaseHandler):
    """It sees every request, so each redirect is judged by where it leads."""

    handler_order = 1  # before anything reads the host

    def __init__(self, named: str) -> None:
        """`named` is the URL that the user gave."""
        self._named = named

    def http_request(self, request: Request) -> Request:
        url, own = split_login(request.full_url)
        request.full_url = url
        if login := _decoded(own) or self._login_for(_server(url)):
            token = base64.b64encode(login.encode(errors="surrogateescape")).decode()
            request.add_unredirected_header("Authorization", f"Basic {token}")
        return request

    https_request = http_request

    def _login_for(self, server: _Server) -> str:
        url, login = split_login(self._named)
        named = _server(url)
        is_named = server == named or (named, server) == (("http", server[1], 80), ("https", named[1], 443))
        if is_named and login:
            return _decoded(login)
        if (named[0], server[0]) == ("https", "http"):
            return ""  # it would travel in the clear
        entries = _netrc()
        entry = entries.get(server[1]) or (entries.get("default") if is_named else None)
        return f"{entry[0] or entry[1] or ''}:{entry[2] or ''}" if entry else ""


def _server(url: str) -> _Server:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname or "", parts.port or _PORTS.get(parts.scheme, 0)


def _decoded(login: str) -> str:
    return login and unquote(login if ":" in login else f"{login}:", errors="surrogateescape")


def _netrc() -> dict[str, tuple[str, str | None, str | None]]:
    """As for pip, a file that cannot be read counts as none. Its error would quote a password."""
    for path in [os.environ["NETRC"]] if "NETRC" in os.environ else ["~/.netrc", "~/_netrc"]:
        with suppress(OSError, ValueError, netrc.NetrcParseError):
            hosts = netrc.netrc(os.path.expanduser(path)).hosts
            return {host.lower(): entry for host, entry in hosts.items()}
    return {}
