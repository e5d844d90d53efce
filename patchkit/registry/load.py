"""Reading a registry."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, get_args

from patchkit.core import graph
from patchkit.core.errors import BadInput, Place, Problem
from patchkit.core.files import path_error
from patchkit.core.layout.rules import Layout
from patchkit.core.messages import did_you_mean
from patchkit.core.model import Patch, branch_name_error, full_name
from patchkit.registry import journal
from patchkit.registry.layout_tables import read_layout
from patchkit.registry.patch_file import read_patch
from patchkit.registry.tables import Document, Table, read_toml
from patchkit.registry.verify_tables import BackendDeclaration, CommandSettings, read_backends, read_commands
from patchkit.tree.disk import locked
from patchkit.tree.source import Kind, Source, plain_subdir

FORMAT = 1
CONFIG = "upstream.toml"
EVIDENCE = "evidence"  # the folder where `verify` records its results
KERNELS = "kernels"  # the folder of cases, unless the registry names another

_CONFIG_KEYS = ("format", "name", "tree", "marker", "kernels", "ours", "unneeded")
_SOURCE_KEYS: dict[Kind, tuple[str, ...]] = {
    "pypi": ("sha256",),
    "url": ("sha256",),
    "git": ("rev",),
    "path": (),
}


class Registry(NamedTuple):
    """A folder of patches, read and validated."""

    folder: Path
    name: str
    tree: Path | None = None
    marker: str = ""
    kernels: Path | None = None
    source: Source | None = None
    source_place: Place = Place("")
    layout: Layout = Layout()
    branch_prefix: str = ""
    path_map: Mapping[str, str] = {}
    patches: Mapping[str, Patch] = {}  # by name, in the order of the names
    files: Mapping[str, bytes] = {}  # each TOML file as it was read
    # The tree and upstream as they are written, which may be by symlinks.
    named_folders: tuple[Path, ...] = ()
    commands: CommandSettings = CommandSettings()
    backends: Mapping[str, BackendDeclaration] = {}

    def patch(self, name: str) -> Patch:
        """By its name, or by a prefix that only its name has."""
        name = full_name(name, self.patches)
        if name not in self.patches:
            hint = did_you_mean(name, self.patches) or "`patchkit status` lists them"
            raise BadInput(f"there is no patch {name!r} in {self.folder}", hint=hint)
        return self.patches[name]


def find_registry(named: str | None) -> Path:
    """The folder that was named, else the one registry under patches/."""
    if named:
        return Path(named).parent if Path(named).name == CONFIG else Path(named)
    found = sorted(
        path.parent for path in (*Path("patches").glob(CONFIG), *Path("patches").glob(f"*/{CONFIG}"))
    )
    if len(found) == 1:
        return found[0]
    if found:
        hint = f"choose one, as in `patchkit -r {found[0]} ...`, or set PATCHKIT_REGISTRY"
        raise BadInput(f"there are several registries: {', '.join(map(str, found))}", hint=hint)
    hint = "name one with -r, or start one: `patchkit -r patches/NAME init --source SPEC --tree DIR`"
    raise BadInput("there is no registry under patches/", hint=_nearby_hint(Path()) or hint)


def _nearby_hint(folder: Path) -> str:
    """Names the registries in this folder, or else in the nearest folder above it that has any."""
    try:
        start = folder.resolve()
        for place in (start, *start.parents):
            patterns = (".", "patches", "patches/*", *(["*"] if place == start else []))
            found = {os.path.relpath(it.parent) for at in patterns for it in place.glob(f"{at}/{CONFIG}")}
            if found:
                return "did you mean " + " or ".join(f"`patchkit -r {it} ...`" for it in sorted(found)) + "?"
    except OSError:
        pass  # a hint is not worth an error of its own
    return ""


def load_registry(folder: Path) -> Registry:
    if journal.is_interrupted(folder):
        with locked(folder):
            journal.finish(folder)
    if not (folder / CONFIG).is_file():
        hint = f"start one: `patchkit -r {folder} init --source SPEC --tree DIR`"
        if nearby := _nearby_hint(folder):
            hint = nearby if folder.exists() else f"{nearby} If not, {hint}"
        raise BadInput(f"{folder} is not a registry: it has no {CONFIG}", hint=hint)
    names = sorted(name for name in os.listdir(folder) if name.lower().endswith(".toml") and name[0] != ".")
    files = {name: read_toml(folder / name) for name in names}
    problems = [
        Problem("an editor added .txt to this name, which hides the patch", Place(str(path)), "rename it")
        for path in folder.glob("*.toml.txt")
    ]
    config = Document(folder / CONFIG, files[CONFIG], problems)
    _check_format(config)
    config.allow((*_CONFIG_KEYS, "source", "split", "layout", "rewrite", "verify", "backend"))
    source, split = config.table("source"), config.table("split")
    split.allow(("prefix", "map"), belongs_above=_CONFIG_KEYS)
    if fault := branch_name_error(split.line("prefix") + "x"):
        split.report("prefix", f"bad `prefix`: {fault}")
    tree, kernels = (_folder(config, key, folder) for key in ("tree", "kernels"))
    registry = Registry(
        folder,
        name=config.line("name") or folder.resolve().name,
        tree=tree,
        marker=config.line("marker"),
        kernels=kernels or (folder / KERNELS if (folder / KERNELS).is_dir() else None),
        source=_source(source, folder) if "source" in config else None,
        source_place=config.place("source"),
        layout=read_layout(config, _CONFIG_KEYS),
        branch_prefix=split.text("prefix"),
        path_map=_path_map(split),
        patches=_patches(folder, files, problems),
        files=files,
        named_folders=(
            folder / str(config.values.get("tree", "")),
            folder.joinpath(*(str(source.values.get(key, "")) for key in ("path", "subdir"))),
        ),
        commands=read_commands(config, _CONFIG_KEYS),
        backends=read_backends(config, _CONFIG_KEYS),
    )
    if problems:
        raise BadInput(problems)
    graph.check_names(registry.patches)
    graph.chain_lengths(registry.patches)
    return registry


def _check_format(config: Document) -> None:
    number = config.values.get("format")
    if type(number) is int and number > FORMAT:
        raise BadInput(
            f"the registry has format {number}, and this patchkit knows format {FORMAT}",
            config.place("format"),
            "upgrade the ggml-patchkit package; then `patchkit cmake DIR` refreshes a committed patchkit.pyz",
        )
    if type(number) is not int or number < 1:
        config.report("format", "`format` is missing or wrong", f"write format = {FORMAT}")


def _folder(config: Document, key: str, registry: Path) -> Path | None:
    value = config.line(key)
    if ".git" in value.lower().replace("\\", "/").split("/"):
        config.report(key, f"`{key}` leads into .git")
    return (registry / value).resolve() if value and "\0" not in value else None


def _source(table: Table, folder: Path) -> Source | None:
    table.allow((*get_args(Kind), "rev", "sha256", "subdir"), belongs_above=_CONFIG_KEYS)
    kinds = [kind for kind in _SOURCE_KEYS if kind in table]
    if len(kinds) != 1:
        table.report("", "[source] takes exactly one of `pypi`, `git`, `url` and `path`")
        return None
    (kind,), complaints = kinds, len(table.problems)
    for key in (kind, *_SOURCE_KEYS[kind]):
        table.need(key, "it pins upstream; `patchkit init --source SPEC` works it out")
    for key in table.values.keys() & {"rev", "sha256"} - {*_SOURCE_KEYS[kind]}:
        table.report(key, f"a `{kind}` source has no `{key}`")
    subdir = plain_subdir(table.line("subdir"))
    source = Source(kind, table.line(kind), table.line("rev"), table.sha256("sha256"), subdir)
    if len(table.problems) > complaints:
        return None
    if fault := source.fault():
        table.report(kind, fault)
    return source.rooted_at(folder.resolve())


def _path_map(split: Table) -> dict[str, str]:
    mapping = split.get("map", dict)
    for old, new in mapping.items():
        if not isinstance(new, str):
            split.report("map", '`map` takes quoted folders, as in { "third_party/ggml/" = "ggml/" }')
            return {}
        for path in filter(None, (old.rstrip("/"), new.rstrip("/"))):
            if fault := path_error(path):
                split.report("map", f"the path {path!r} {fault}")
    return {old.rstrip("/"): new.rstrip("/") for old, new in mapping.items()}


def _patches(folder: Path, files: Mapping[str, bytes], problems: list[Problem]) -> dict[str, Patch]:
    patches: dict[str, Patch] = {}
    lowered: dict[str, str] = {}
    for name in (name for name in files if name != CONFIG):
        try:
            patch = read_patch(folder / name, files[name], problems)
        except BadInput as error:
            problems += error.problems
            continue
        if (twin := lowered.setdefault(name.lower(), name)) != name:
            message = f"this name and {twin} differ only in letter case, which Windows and macOS ignore"
            problems.append(Problem(message, patch.place, "rename one", kind="format"))
        patches[patch.name] = patch
    return dict(sorted(patches.items()))
