"""The package index to use where pip's configuration names none. patchkit.pyz carries the value itself."""

from urllib.parse import urljoin

from distlib.index import DEFAULT_INDEX

PUBLIC_INDEX: str = urljoin(DEFAULT_INDEX, "/simple/")
