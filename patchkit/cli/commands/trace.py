from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from patchkit.cli.options import FILE, context, json_option
from patchkit.cli.render import terminal
from patchkit.cli.render.trace import text
from patchkit.ops.common.verifying import NothingRan
from patchkit.ops.trace import TIMEOUT, trace


@click.command("trace", context_settings={"allow_interspersed_args": False})
@click.argument("command", metavar="-- PROGRAM [ARGUMENT]...", nargs=-1, required=True)
@click.option("--backend", metavar="B", default="cpu", help="The one to build it with. Default: cpu.")
@click.option("--device", metavar="D", default="", help="gpu, emulated, or emulated:sve256, as for verify.")
@click.option("--write", metavar="DIR", type=Path, help="Save each finding there as a case.")
@click.option("--save", metavar="FILE", type=FILE, help="Save the nodes' shapes, for `sweep --nodes`.")
@click.option("--reach/--no-reach", default=True, help="Run it once more, to find the patches it reaches.")
@click.option("--compare/--no-compare", default=True, help="Run it on stock too, and compare the runs.")
@click.option(
    "--ignore-file",
    metavar="GLOB",
    multiple=True,
    help="Do not compare what it writes there.",
)
@click.option("--ignore-text", metavar="REGEX", multiple=True, help="Do not compare such text, as of a time.")
@click.option("--allow-unchecked", is_flag=True, help="Exit 0 even if something could not be checked.")
@click.option(
    "--timeout",
    metavar="SECONDS",
    default=TIMEOUT,
    help=f"For a node, or between graphs. Default: {TIMEOUT:g}.",
)
@json_option
def command(**options: Any) -> None:
    """Run a program on the patched tree, and check every node that it computes.

    PROGRAM is a target of the tree's CMake files, or a C or C++ file. Each node is compared with float64
    on its own operands, so the first finding is where the program goes wrong.

    \b
    Example:
      patchkit trace -- whisper-cli -m ggml-tiny.bin -f jfk.wav
      patchkit trace --device emulated:sve256 --write kernels -- model.c
    """
    try:
        terminal.show(trace(context(), **options), text)
    except NothingRan as error:
        terminal.fail(error.result, text, error.exit_status)
