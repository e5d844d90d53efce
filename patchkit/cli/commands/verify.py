from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from patchkit.cli.options import PATCH, context, json_option
from patchkit.cli.render import terminal
from patchkit.cli.render.verify import text
from patchkit.ops.common.verifying import NothingRan
from patchkit.ops.verify import verify

_PAGE = click.Path(dir_okay=False, writable=True, path_type=Path)


@click.command("verify")
@click.argument("patches", metavar="[PATCH]...", nargs=-1, type=PATCH)
@click.option("--backend", metavar="B", multiple=True, help="Default: those that the patches touch.")
@click.option(
    "--device",
    metavar="D",
    default="",
    help="gpu, emulated, or emulated:sm_75. Default: a GPU, else emulated, except with --backend cuda.",
)
@click.option("--case", metavar="NAME", multiple=True, help="Run only this case, or NAME[key=value].")
@click.option("--each", is_flag=True, help="Build every patch alone, with only what it requires.")
@click.option(
    "--hunks", is_flag=True, help="Leave out one hunk at a time, to find those that no case defends."
)
@click.option("--coverage", is_flag=True, help="Show which lines of each hunk the cases execute.")
@click.option("--bench", is_flag=True, help="Time stock and patched too.")
@click.option("--sanitize", is_flag=True, help="Run every case under the backend's sanitizer.")
@click.option("--build-only", is_flag=True, help="Compile and link the patched tree. Needs no device.")
@click.option("--full", is_flag=True, help="Build all of a backend, where a slice of it would do.")
@click.option(
    "--strict",
    is_flag=True,
    help="Fail on a patch that no test reaches, a source that was not compiled, or a hunk that none covers.",
)
@click.option("--allow-unreached", is_flag=True, help="Exit 0 even if no processor here runs a changed line.")
@click.option("--shard", metavar="I/N", default="1/1", help="Do the Ith of N shares of the work.")
@click.option("--seed", metavar="N", type=click.IntRange(0), default=0, help="For the cases' random inputs.")
@click.option(
    "-j", "--jobs", metavar="N", type=click.IntRange(1), help="Compilers at a time. Default: one a core."
)
@click.option(
    "--gpu-jobs",
    metavar="N",
    type=click.IntRange(1, 64),
    help="Processes on the GPU at a time. Default: up to 8 for cuda, 4 for vulkan, 1 for cupy.",
)
@click.option(
    "--record/--no-record",
    default=None,
    help="Record this run's figures even where the verdicts are known, or nothing. Default: what is new.",
)
@click.option("--junit", type=_PAGE, help="Write the results as JUnit XML too.")
@click.option("--html", type=_PAGE, help="Write the results as one HTML page too.")
@click.option("--lcov", type=_PAGE, help="Write the coverage as an LCOV tracefile. Implies --coverage.")
@json_option
def command(**options: Any) -> None:
    """Build stock and patched, run cases on both, and compare with the references.

    By default it runs the cases that the patches list, on each backend that they touch and this machine has.

    \b
    Example:
      patchkit verify openvino-gelu-modes
      patchkit verify --backend cpu --case softmax
      patchkit verify --backend cuda --device emulated
      patchkit verify --each --hunks --strict
      patchkit verify --coverage --html coverage.html
    """
    try:
        terminal.show(verify(context(), **options), text)
    except NothingRan as error:
        terminal.fail(error.result, text, error.exit_status)
