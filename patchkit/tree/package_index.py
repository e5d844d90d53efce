"""Finding a release on pip's index."""

from __future__ import annotations

import re
from html.parser import HTMLParser
from urllib.parse import unquote, urljoin

from patchkit.core.errors import CannotRun
from patchkit.tree.download import Client, NotFound
from patchkit.tree.pip_config import indexes


def find_sdist(release: str) -> tuple[Client, str]:
    """The URL of NAME==VERSION's source archive, and a client with its index's login.

    Nothing in the archive is run, as `pip download` would.
    """
    name, _, version = release.partition("==")
    name = re.sub(r"[-_.]+", "-", name).lower()
    wanted = re.compile(rf"{name.replace('-', '[-_.]+')}-{re.escape(version)}\.(tar\.\w+|tgz|zip)", re.I)
    unreachable = None
    for index in indexes():
        client, page = Client(index), f"{index.rstrip('/')}/{name}/"
        try:
            page, html = client.read(f"{page}index.html" if page.startswith("file:") else page)
        except NotFound:
            continue
        except CannotRun as error:
            unreachable = unreachable or error
            continue
        links = _Links(html)
        for link in links.found:
            if wanted.fullmatch(unquote(re.split("[?#]", link)[0].rpartition("/")[2])):
                try:
                    return client, urljoin(urljoin(page, links.base), link).partition("#")[0]
                except ValueError:
                    unreachable = unreachable or CannotRun(f"{page} has a link that is not a URL: {link}")
    raise unreachable or NotFound(f"pip's index has no source archive of {release}", hint="check the version")


class _Links(HTMLParser):
    def __init__(self, page: bytes) -> None:
        super().__init__()
        self.base = ""
        self.found: list[str] = []
        self.feed(page.decode("utf-8", "replace"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        link = (dict(attrs).get("href") or "").strip()
        if tag == "a":
            self.found.append(link)
        elif tag == "base":
            self.base = self.base or link
