from __future__ import annotations

from typing import Any

import click

from patchkit.cli.options import FOLDER, context, json_option
from patchkit.cli.render import terminal
from patchkit.cli.render.cmake import text
from patchkit.ops.cmake import cmake


@click.command("cmake")
@click.argument("folder", metavar="DIR", type=FOLDER)
@json_option
def command(**options: Any) -> None:
    """Write Patchkit.cmake and patchkit.pyz into DIR, for you to commit.

    With them, whoever builds your project needs only CMake and Python 3.10 or later.

    \b
    Example:
      patchkit cmake cmake
    """
    terminal.show(cmake(context(), **options), text)
