"""Before version 8.1, QEMU has SVE2 wherever it has SVE and i8mm, so the assembler must refuse it instead."""

from __future__ import annotations

import re
from pathlib import Path

from patchkit.core.errors import CannotRun
from patchkit.difftest.building.source_lines import CMAKE_SCRIPTS
from patchkit.difftest.targets.ggml import Assembly, whole
from patchkit.difftest.targets.processors.table import Processor, find_compilers, find_qemu
from patchkit.difftest.tools import BuildFailed, excerpt, first_problem, run

_VECTOR_INSTRUCTION = re.compile(r"^ *\w+:\t([^<\n]*\b[zp]\d+\b.*)", re.MULTILINE)  # as objdump lists one


def without_sve2(processor: Processor, assembly: Assembly) -> dict[str, Path]:
    """Raises CannotRun, since a look at the code does not tell whether the instruction would be reached."""
    linked, compiler, request = whole(assembly), assembly.compiler, assembly.request
    is_judged = request.cases and not (request.after or request.counted or request.only_builds)
    if not is_judged or first_problem(lambda: find_qemu(processor)) or processor.cpu in find_qemu(processor):
        return linked
    cxx, changed = find_compilers(processor.family)[1], assembly.variant.changes
    sets_flags = any(path.endswith(CMAKE_SCRIPTS) for path in changed)
    objdump = run([*cxx, "-print-prog-name=objdump"], "find objdump").strip()
    assembler = [*cxx, f"-march={processor.options['GGML_CPU_ARM_ARCH']}", "-w", "-c", "-xassembler", "-"]
    for unit, stored in compiler.compile([it for target in assembly.targets for it in target.units]).items():
        if sets_flags or not compiler.in_tree(stored.inputs).isdisjoint(changed):
            listing = run([objdump, "-d", "--no-show-raw-insn", str(stored.path)], "disassemble")
            text = "".join(f"{it}\n" for it in dict.fromkeys(_VECTOR_INSTRUCTION.findall(listing)))
            try:
                with compiler.context.store.scratch() as scratch:
                    run([*assembler, "-o", "made.o"], "assemble", scratch, stdin=text)
            except BuildFailed as failure:
                raise CannotRun(
                    f"{Path(unit.source).name} has an instruction that {processor.name} lacks,"
                    " and this QEMU would run it all the same",
                    hint="QEMU 8.1 tells whether it is reached; try conda-forge's qemu-execve-aarch64",
                    detail="\n".join(it for it in excerpt(failure).splitlines() if "Error" in it),
                ) from None
    return linked
