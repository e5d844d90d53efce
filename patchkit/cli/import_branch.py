"""patchkit import --branch"""

from __future__ import annotations

from pathlib import Path

from patchkit.branches.clone import Clone
from patchkit.branches.layout import Layout
from patchkit.branches.review import Review
from patchkit.cli import editing
from patchkit.cli.project import Project
from patchkit.registry.save import save
from patchkit.tree.disk import locked


def take_back(project: Project, folder: Path, name: str, force: bool, dry_run: bool) -> None:
    """`name` is the branch's or the patch's."""
    registry, clone = project.registry, Clone(folder)
    name = registry.patch(
        name if name in registry.patches else name.removeprefix(registry.branch_prefix)
    ).name
    plan, branch = project.plan.check(), registry.branch_prefix + name
    with locked(clone.git_folder):
        review = Review(clone, branch, editing.receiving_patch(plan, name, None), Layout(registry.path_map))
        reviewed = review.taken_into(plan, registry.marker.encode(), force)
        if not dry_run:
            save(registry, reviewed.patches.values())
            review.record()  # only once the registry has them
    editing.show_changes(registry, plan, reviewed, dry_run, {"branch": branch, "commit": review.tip})
