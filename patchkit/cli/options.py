"""The options and argument types that commands share."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from patchkit.cli.render import terminal
from patchkit.core.errors import BadInput
from patchkit.ops.common.context import Context
from patchkit.registry.load import CONFIG, find_registry

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)


class _PatchName(click.types.StringParamType):
    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        from click.shell_completion import CompletionItem

        try:
            folder = find_registry(ctx.find_root().params["registry"])
        except BadInput:
            return []
        names = sorted(path.stem for path in folder.glob("*.toml") if path.name != CONFIG)
        return [CompletionItem(name) for name in names if name.startswith(incomplete)]


PATCH = _PatchName()

from_option = click.option(
    "--from", "from_", type=FOLDER, metavar="DIR", help="Take upstream from DIR, which is only read."
)
force_option = click.option("--force", is_flag=True, help="Overwrite hand edits.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Say what would happen, and change nothing.")
accept_option = click.option(
    "--accept",
    metavar="PATCH",
    type=PATCH,
    multiple=True,
    help="Take this patch's proposals, which are not proved; `all` takes every one.",
)
history_option = click.option(
    "--history",
    metavar="CLONE",
    type=FOLDER,
    required=True,
    help="A clone of upstream, or of another project that holds ggml.",
)
message_option = click.option("-m", "--message", metavar="SUBJECT", help="Start a new patch.")
json_option = click.option(
    "--json",
    is_flag=True,
    expose_value=False,
    callback=lambda _context, _option, wanted: terminal.as_json.set(wanted),
    help="Print the result as JSON.",
)


def context() -> Context:
    return Context(click.get_current_context().obj, terminal.TerminalReporter())
