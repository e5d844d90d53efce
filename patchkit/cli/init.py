from __future__ import annotations

from pathlib import Path

import click

from patchkit.cli import output
from patchkit.cli.options import FOLDER, json_option
from patchkit.cli.project import require_apart
from patchkit.core.errors import BadInput
from patchkit.core.urls import without_logins
from patchkit.registry.load import CONFIG, KERNELS
from patchkit.registry.save import create_registry
from patchkit.tree.fetch import fetch
from patchkit.tree.folder import Folder
from patchkit.tree.originals import OwnUpstream, is_checkout
from patchkit.tree.source import parse_spec
from patchkit.tree.state import read_state
from patchkit.tree.sync import sync_tree
from patchkit.verify.cases.example import write_example


@click.command("init")
@click.option("--source", metavar="SPEC", help="Upstream. Leave it out if the tree is its own upstream.")
@click.option("--subdir", default="", metavar="DIR", help="The folder of SPEC that holds upstream.")
@click.option("--tree", type=FOLDER, required=True, metavar="DIR", help="Where the patched copy goes.")
@json_option
@click.pass_obj
def command(named: str | None, source: str | None, subdir: str, tree: Path) -> None:
    """Start the registry that -r names (default: patches/ and the tree's name).

    SPEC is a folder, an archive or its URL, git+URL@REV or pypi:NAME==VERSION.

    \b
    Example:
      patchkit -r patches/whisper.cpp init --tree vendor/whisper.cpp \\
        --source pypi:pywhispercpp==1.5.1 --subdir whisper.cpp
    """
    tree = tree.resolve()
    folder = Path(named) if named else Path("patches", tree.name)
    if (folder / CONFIG).exists():
        raise BadInput(f"{folder} is already a registry", hint="`patchkit bump --to SPEC` moves its pin")
    pinned = None
    if source is not None:
        pinned, upstream = fetch(parse_spec(source, subdir), output.progress)
        require_apart(tree, upstream.resolve(), folder)
    elif subdir:
        raise BadInput("--subdir is a folder of --source, which is missing")
    elif not tree.is_dir():
        raise BadInput(
            f"there is no folder {tree}", hint="name upstream with --source, and patchkit makes it"
        )
    create_registry(folder, tree, pinned)
    if not pinned and not is_checkout(tree) and read_state(tree) is None:
        # A record of the tree as it is, for `capture` to start from.
        sync_tree(tree, OwnUpstream(tree, registry=folder.resolve()), {})
    example = write_example(Folder(upstream if pinned else tree), folder / KERNELS)
    spec = pinned and without_logins(pinned.spec())
    output.result(
        {
            "ok": True,
            "registry": str(folder),
            "tree": str(tree),
            "source": spec,
        },
        f"Wrote {folder / CONFIG}. Next: `patchkit import FILE...` for patches that you have,\n"
        "or `patchkit apply`, edit the tree, and `patchkit capture NAME -m SUBJECT`."
        + (f"\n{example} is a first case for `patchkit verify`, to copy." if example else ""),
    )
