"""What `verify` and `sweep` both do before they build."""

from __future__ import annotations

import os
import re
from contextlib import redirect_stdout
from importlib.util import find_spec
from io import StringIO

from patchkit.core.errors import CannotRun
from patchkit.ops.common.arguments import UsageError
from patchkit.ops.common.context import Context
from patchkit.verify.building.tools import install_hint
from patchkit.verify.cases.catalog import Catalog


def parse_shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise UsageError("Invalid value for '--shard': it must be I/N with I from 1 to N, such as 2/4.")
    return int(found[1]), int(found[2])


def require_tools(command: str, *packages: str) -> None:
    if not hasattr(os, "fork"):
        raise CannotRun(f"{command} needs a POSIX system, such as Linux", hint="on Windows, run it in WSL")
    if missing := [name for name in packages if not find_spec(name)]:
        raise CannotRun(f"{command} needs {' and '.join(missing)}", hint=install_hint("verify"))


def load_catalog(context: Context) -> Catalog:
    kernels = context.registry.kernels if find_spec("numpy") else None
    with redirect_stdout(StringIO()) as printed:  # a case file may print
        catalog = Catalog(kernels.resolve() if kernels else None)
    for line in printed.getvalue().splitlines():
        context.reporter.note(line)
    return catalog
