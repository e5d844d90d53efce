"""What `bump --verify` found."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from patchkit.cli.render import terminal
from patchkit.core.messages import count

if TYPE_CHECKING:
    from patchkit.ops.common.bump_verify import BumpVerification
    from patchkit.verify.new_upstream import PatchOnNewUpstream


def text(verification: BumpVerification) -> str:
    rows = [(it.name, it.verdict.value, ", ".join(_cases(it))) for it in verification.patches]
    lines = [terminal.table(rows, ("patch", "on the new upstream", "its cases on stock"))]
    if fixed := verification.fixed_upstream:
        lines += [
            f"\n{count(len(fixed), 'patch')} perhaps fixed upstream, as the cases now pass on stock.",
            "`patchkit drop PATCH` deletes one. If it is parked, `resolve PATCH --merged` keeps its cases.",
        ]
    return "\n".join(lines)


def _cases(patch: PatchOnNewUpstream) -> Iterator[str]:
    numbers = {"pass": patch.ran - patch.failed, "fail": patch.failed, "not run": patch.not_run}
    return (f"{number} {word}" for word, number in numbers.items() if number)
