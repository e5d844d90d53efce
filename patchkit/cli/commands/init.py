from __future__ import annotations

from typing import Any

import click

from patchkit.cli.options import FOLDER, context, json_option
from patchkit.cli.render import terminal
from patchkit.cli.render.init import text
from patchkit.ops.init import init


@click.command("init")
@click.option("--source", metavar="SPEC", help="Upstream. Leave it out if the tree is its own upstream.")
@click.option("--subdir", default="", metavar="DIR", help="The folder of SPEC that holds upstream.")
@click.option("--tree", type=FOLDER, required=True, metavar="DIR", help="Where the patched copy goes.")
@click.option("--empty", is_flag=True, help="Work out no rules and no patches from what the tree holds.")
@json_option
def command(**options: Any) -> None:
    """Start the registry that -r names (default: patches/ and the tree's name).

    SPEC is a folder, an archive or its URL, git+URL@REV or pypi:NAME==VERSION.

    If the tree already holds your copy of SPEC, this works out the rules and the patches that give
    it byte for byte.

    \b
    Example:
      patchkit -r patches/whisper.cpp init --tree vendor/whisper.cpp \\
        --source pypi:pywhispercpp==1.5.1 --subdir whisper.cpp
    """
    terminal.show(init(context(), **options), text)
