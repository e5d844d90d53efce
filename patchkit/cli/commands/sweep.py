from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from patchkit.cli.options import FILE, FOLDER, PATCH, context, dry_run_option, json_option
from patchkit.cli.render import terminal
from patchkit.cli.render.sweep import text
from patchkit.ops.common.verifying import NothingRan
from patchkit.ops.sweep import sweep


@click.command("sweep")
@click.argument("patches", metavar="[PATCH]...", nargs=-1, type=PATCH)
@click.option(
    "--git",
    metavar="CLONE",
    type=FOLDER,
    help="Judge BASE..TIP of this clone in the place of a PATCH, or else its uncommitted changes.",
)
@click.option("--nodes", metavar="FILE", type=FILE, help="Try only the shapes that `trace --save` wrote.")
@click.option("--op", metavar="OP", multiple=True, help="Default: those that run the change, or else all.")
@click.option("--backend", metavar="B", multiple=True, help="Default: those that the patches touch, or cpu.")
@click.option("--device", metavar="D", default="", help="gpu, emulated, or emulated:sm_75, as for verify.")
@click.option(
    "--budget",
    metavar="SECONDS",
    type=float,
    help="Time for running, and not for building. Default: a fixed amount of work, on any machine.",
)
@click.option("--graphs", metavar="N", type=int, help="Stop after N graphs of each op, on any machine.")
@click.option("--seed", metavar="N", type=click.IntRange(0), default=0, help="Decides the graphs.")
@click.option("--shard", metavar="I/N", default="1/1", help="Do the Ith of N shares of the work.")
@click.option("--write", metavar="DIR", type=Path, help="Save each finding there as a case.")
@click.option("--allow-unreached", is_flag=True, help="Exit 0 even if a changed line did not run.")
@dry_run_option
@json_option
def command(**options: Any) -> None:
    """Look for graphs that a backend gets wrong, on stock and patched.

    It makes graphs of many types, shapes and layouts, and compares each result with float64. With PATCH or
    --git, it aims at the changed lines, and exits with 0 only if all of them ran and nothing regressed.

    \b
    Example:
      patchkit sweep cuda-softmax-rows
      patchkit sweep --git llama.cpp master...HEAD
      patchkit sweep --op ROLL --backend cuda --device emulated --write kernels
    """
    try:
        terminal.show(sweep(context(), **options), text)
    except NothingRan as error:
        terminal.fail(error.result, text, error.exit_status)
