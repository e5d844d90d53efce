"""Reading TOML strictly, with a file and a line for every complaint."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import tomli

from patchkit.core.errors import BadInput, Place, Problem
from patchkit.core.messages import did_you_mean
from patchkit.registry.toml_sections import Section, sections

MAX_TOML_BYTES = 64 << 20
_TYPE_NAMES = {str: "a string", bool: "true or false", int: "a number", list: "a list", dict: "a table"}
_SHA256 = re.compile(r"[0-9a-f]{64}")
# What editors, web pages and merges do to a line that then fails to parse.
_COMMON_MISTAKES = {
    r"\r.": "its lines end in a lone CR: save it with LF or CRLF",
    r"\x00": "it looks like UTF-16: save it as UTF-8",
    r"^```": "remove the Markdown fence",
    r"^(<{7}|={7}|>{7})": "finish the merge that left this conflict marker",
    r"[^\S \t\r]": "replace the no-break space with a plain one",
    r"[\u2018\u2019\u201c\u201d]": "replace the curly quotes with straight ones",
}


class Table:
    """One table of a file. Complaints collect in `problems`, so that all are reported together."""

    def __init__(
        self, values: Mapping[str, Any], file: str, section: Section, problems: list[Problem]
    ) -> None:
        self.values, self.file, self.section, self.problems = values, file, section, problems

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def place(self, key: str = "") -> Place:
        return Place(self.file, self.section.key_lines.get(key, self.section.line))

    def report(self, key: str, message: str, hint: str = "") -> None:
        self.problems.append(Problem(message, self.place(key), hint, kind="format"))

    def allow(self, keys: Collection[str], belongs_above: Collection[str] = ()) -> None:
        for key in self.values:
            if key in belongs_above:
                self.report(key, f"{key!r} is inside a table", "move it above the file's first [table]")
            elif key not in keys:
                hint = did_you_mean(key, keys) or f"the keys here are {', '.join(keys)}"
                self.report(key, f"unknown key {key!r}", hint)

    def need(self, key: str, why: str = "") -> None:
        value = self.values.get(key, "")
        if value == "" or (key == "subject" and not str(value).strip()):
            self.report(key, f"`{key}` is {'empty' if key in self else 'missing'}", why)

    def get(self, key: str, kind: type) -> Any:
        value = self.values.get(key, kind())
        if type(value) is kind:
            return value
        self.report(key, f"`{key}` must be {_TYPE_NAMES[kind]}")
        return kind()

    def text(self, key: str) -> str:
        return str(self.get(key, str))

    def line(self, key: str) -> str:
        value = self.text(key)
        if re.search(r"[\x00-\x08\x0a-\x1f]", value):
            self.report(
                key,
                f"`{key}` must be one line of plain text",
                "in '...', a backslash does not escape anything",
            )
        return value

    def command(self, key: str) -> str:
        """For a shell. It may have several lines."""
        value = self.text(key).strip()
        if "\0" in value:
            self.report(key, f"`{key}` has a NUL in it, which no command can hold")
        return value

    def words(self, key: str) -> tuple[str, ...]:
        values = self.get(key, list)
        if all(isinstance(value, str) and value for value in values):
            return tuple(dict.fromkeys(values))
        self.report(key, f"`{key}` must be a list of names")
        return ()

    def sha256(self, key: str) -> str:
        written = self.text(key)
        value = written.strip().lower()
        if written and not _SHA256.fullmatch(value):
            self.report(key, f"`{key}` must be a sha256: 64 hexadecimal digits")
        return value


class Document(Table):
    def __init__(self, path: Path, data: bytes, problems: list[Problem]) -> None:
        text = decode(path, data)
        try:
            values = tomli.loads(text)
        except (ValueError, RecursionError) as error:
            line = getattr(error, "lineno", 1)
            quoted = "".join(text.split("\n")[line - 1 : line])[:200]
            message = f"not valid TOML: {getattr(error, 'msg', error)}"
            hint = next((hint for sign, hint in _COMMON_MISTAKES.items() if re.search(sign, quoted)), "")
            raise BadInput(message, Place(str(path), line), hint, quoted.partition("\r")[0]) from error
        self.sections = sections(text)
        super().__init__(values, str(path), self.sections[0], problems)
        for section in self.sections[1:]:
            self.section.key_lines.setdefault(section.name, section.line)

    def table(self, key: str) -> Table:
        return self._tables(key, [self.get(key, dict)])[0]

    def tables(self, key: str) -> list[Table]:
        values = self.values.get(key, [])
        if isinstance(values, list) and all(isinstance(value, dict) for value in values):
            return self._tables(key, values)
        self.report(key, f"each {key} starts with [[{key}]], in double brackets")
        return []

    def _tables(self, key: str, values: list[dict[str, Any]]) -> list[Table]:
        headed = [section for section in self.sections if section.name == key]
        inline = [Section(key, 0, self.place(key).line)] * len(values)
        where = headed if len(headed) == len(values) else inline
        return [
            Table(*pair, self.problems) for pair in zip(values, [self.file] * len(values), where, strict=True)
        ]


def read_toml(path: Path) -> bytes:
    if not path.is_file():
        raise BadInput("this is not a file", Place(str(path)), "rename or remove it")
    if path.stat().st_size > MAX_TOML_BYTES:
        hint = "keep a whole file beside the patches, with `content`"
        raise BadInput(f"TOML files over {MAX_TOML_BYTES >> 20} MiB are refused", Place(str(path)), hint)
    return path.read_bytes()


def decode(path: Path, data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadInput(
            "not UTF-8 text",
            Place(str(path), data.count(b"\n", 0, error.start) + 1),
            "save it as UTF-8, not as UTF-16 (which PowerShell's > writes) or a Windows code page",
        ) from error
