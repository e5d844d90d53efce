"""The options and argument types that commands share."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from patchkit.cli import output
from patchkit.cli.project import Project
from patchkit.core.errors import BadInput
from patchkit.registry.load import CONFIG, find_registry, load_registry

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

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
    "--from", "from_folder", type=FOLDER, metavar="DIR", help="Take upstream from DIR, which is only read."
)
force_option = click.option("--force", is_flag=True, help="Overwrite hand edits.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Say what would happen, and change nothing.")
json_option = click.option(
    "--json",
    is_flag=True,
    expose_value=False,
    callback=lambda _context, _option, wanted: output.as_json.set(wanted),
    help="Print the result as JSON.",
)


def registry_folder() -> Path:
    return find_registry(click.get_current_context().obj)


def open_project(from_folder: Path | None = None) -> Project:
    return Project(load_registry(registry_folder()), from_folder)
