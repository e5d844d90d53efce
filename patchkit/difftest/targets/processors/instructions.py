"""Where a program runs on a processor with more instructions than the named one, the assembler refuses them.

That is so on x86 without QEMU, and before QEMU 8.1, which has SVE2 wherever it has SVE and i8mm.
"""

from __future__ import annotations

import os
import re
from pathlib import Path

from patchkit.core.errors import CannotRun
from patchkit.difftest.building.source_lines import CMAKE_SCRIPTS
from patchkit.difftest.targets.ggml import Assembly, whole
from patchkit.difftest.targets.processors.table import Processor, find_compilers, find_qemu
from patchkit.difftest.tools import BuildFailed, excerpt, first_problem, run

# As objdump lists them, less jumps and padding. GCC writes `rep bsf` for any x86, which is listed as tzcnt.
_INSTRUCTIONS = {
    "aarch64": r"(?m)^ *\w+:\t([^<\n]*\b[zp]\d+\b.*)",
    "x86_64": r"(?m)^ *\w+:\t(?!tzcnt|.*nop)([^<#\n]*)(?:#|$)",
}


def with_own_instructions(processor: Processor, assembly: Assembly) -> dict[str, Path]:
    """Raises CannotRun, since a look at the code does not tell whether the instruction would be reached."""
    linked, compiler, request = whole(assembly), assembly.compiler, assembly.request
    is_judged = request.cases and not (request.after or request.counted or request.only_builds)
    if not is_judged or first_problem(lambda: find_qemu(processor)) or processor.cpu in find_qemu(processor):
        return linked
    changed = assembly.variant.changes
    sets_flags = any(path.endswith(CMAKE_SCRIPTS) for path in changed)
    hint = f"QEMU 8.1 tells whether it is reached; try conda-forge's qemu-execve-{processor.family.name}"
    for unit, stored in compiler.compile([it for target in assembly.targets for it in target.units]).items():
        is_changed = sets_flags or not compiler.in_tree(stored.inputs).isdisjoint(changed)
        if is_changed and (errors := refused(processor, stored.path)):
            raise CannotRun(
                f"{Path(unit.source).name} has an instruction that {processor.name} lacks,"
                " and here it would run all the same",
                hint=hint if processor.cpu else "",
                detail=errors,
            )
    return linked


def refused(processor: Processor, compiled: Path) -> str:
    """What its assembler says against the instructions of an object."""
    cxx = find_compilers(processor.family)[1]
    objdump = run([*cxx, "-print-prog-name=objdump"], "find objdump").strip()
    listing = run([objdump, "-d", "--no-show-raw-insn", str(compiled)], "disassemble")
    instructions = dict.fromkeys(re.findall(_INSTRUCTIONS[processor.family.name], listing))
    command = [*cxx, processor.assembler, "-w", "-c", "-xassembler", "-", "-o", os.devnull]
    try:
        run(command, "assemble", stdin="".join(f"{it}\n" for it in instructions))
    except BuildFailed as failure:
        return excerpt(failure)
    return ""
