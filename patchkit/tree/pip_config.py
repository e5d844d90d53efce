"""How pip is set up on this machine."""

from __future__ import annotations

import configparser
import os
import sys

from patchkit.core.errors import BadInput


def pip_setting(name: str) -> str:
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
    return [pip_setting("index-url") or "https://pypi.org/simple/", *pip_setting("extra-index-url").split()]
