"""The tables of upstream.toml that only `verify` uses: [verify] and [backend.NAME]."""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection, Mapping
from typing import NamedTuple

from patchkit.core.errors import Place
from patchkit.core.files import path_error
from patchkit.registry.tables import Document, Table

COMMAND = "command"  # the backend of the results of a patch's `test`
_LONGEST_TIMEOUT = 7 * 24 * 3600


class CommandSettings(NamedTuple):
    """How the commands in patches' `test` are run."""

    build: str = ""
    tests: tuple[str, ...] = ()  # patterns, as in .gitignore
    timeout: float = 600  # seconds for a test
    build_timeout: float = 7200
    place: Place | None = None


class BackendDeclaration(NamedTuple):
    folders: tuple[str, ...]  # in the tree
    cmake: Mapping[str, str]
    device: str
    place: Place | None = None
    toolchain: str = ""  # a file for CMake, from the registry's folder
    launcher: tuple[str, ...] = ()  # the start of a command
    upload_to: str = ""  # a folder where the launcher leads


def read_commands(config: Document, top_keys: Collection[str]) -> CommandSettings:
    table = config.table("verify")
    table.allow(("build", "tests", "timeout", "build_timeout"), belongs_above=top_keys)
    limits = {key: _seconds(table, key) for key in ("timeout", "build_timeout") if key in table}
    settings = CommandSettings(table.command("build"), _patterns(table), place=table.place("build"))
    return settings._replace(**limits)  # type: ignore[arg-type]


def _seconds(table: Table, key: str) -> float:
    value = table.values[key]
    if type(value) in (int, float) and 0 < value <= _LONGEST_TIMEOUT:
        return float(value)
    table.report(key, f"`{key}` must be a number of seconds, above 0 and at most a week")
    return 0


def _patterns(table: Table) -> tuple[str, ...]:
    patterns = table.words("tests")
    for pattern in patterns:
        from pathspec import GitIgnoreSpec

        try:
            GitIgnoreSpec.from_lines([pattern])
        except (ValueError, re.error):
            table.report("tests", f"{pattern!r} is not a pattern", "write it as in .gitignore")
        if pattern.startswith(("./", "../")) or re.search(r"\\[\w*]", pattern):
            hint = "start at the top of the tree and separate folders with /, as in tests/**"
            table.report("tests", f"the pattern {pattern!r} would match no test", hint)
    return patterns


def read_backends(config: Document, top_keys: Collection[str]) -> dict[str, BackendDeclaration]:
    outer, declared = config.table("backend"), {}
    for name, values in outer.values.items():
        if not isinstance(values, dict):
            outer.report(name, f"{name!r} is in no backend's table", "start each with [backend.NAME]")
            continue
        section = next((it for it in config.sections if it.name == f"backend.{name}"), outer.section)
        table = Table(values, config.file, section, config.problems)
        if name in ("cpu", COMMAND, "other") or not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", name):
            hint = "use small letters, digits, - and _; cpu, command and other are taken"
            table.report("", f"a backend cannot be named {name!r}", hint)
        table.allow(
            ("folder", "cmake", "device", "toolchain", "launcher", "upload_to"), belongs_above=top_keys
        )
        table.need("folder", f'it holds the backend\'s sources, as in folder = "ggml/src/ggml-{name}"')
        table.need("device", 'it is the name in ggml\'s registry of devices, such as "BLAS" or "MTL0"')
        declared[name] = BackendDeclaration(
            _folders(table),
            _options(table),
            table.line("device"),
            table.place(),
            table.line("toolchain"),
            *_launcher(table),
        )
    return declared


def _launcher(table: Table) -> tuple[tuple[str, ...], str]:
    words, folder = (), table.line("upload_to")
    try:
        is_list = isinstance(table.values.get("launcher"), list)
        words = (*(table.words("launcher") if is_list else shlex.split(table.line("launcher"))),)
    except ValueError as error:
        table.report("launcher", f"`launcher` is not a command: {error}")
    if folder and not words:
        table.report("upload_to", "`upload_to` needs a `launcher`")
    if not re.fullmatch(r"(/[\w./-]*)?", folder, re.ASCII):  # ssh and adb hand it to a shell
        table.report("upload_to", "`upload_to` must start with /, and have no spaces or special characters")
    return words, folder


def _folders(table: Table) -> tuple[str, ...]:
    is_list = isinstance(table.values.get("folder"), list)
    written = table.words("folder") if is_list else filter(None, [table.line("folder")])
    folders = tuple(folder.removeprefix("./").rstrip("/") for folder in written)
    if table.values.get("folder") == []:
        table.report("folder", "`folder` is empty")
    for folder in folders:
        if fault := path_error(folder):
            table.report("folder", f"the path {folder!r} {fault}")
    return folders


def _options(table: Table) -> dict[str, str]:
    options = {}
    for name, value in table.get("cmake", dict).items():
        text = ("ON" if value else "OFF") if isinstance(value, bool) else str(value)
        if not re.fullmatch(r"\w[\w:.+-]*", name) or not isinstance(value, str | int) or "\0" in text:
            hint = 'give each option a name with no -D, and one value, as in { GGML_BLAS = "ON" }'
            table.report("cmake", f"bad CMake option {name!r}", hint)
        options[name] = text
    return options
