"""The runtime starts `python -m patchkit.emulator CACHE PTXAS COMPILER...` for a kernel that the cache lacks.

Standard input has a line each for the kernel's name, the architecture and the output file, then the module.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path

from patchkit.emulator.compiling import appearing, compile_forms
from patchkit.emulator.program import translate


def main(cache: Path, ptxas: str, compiler: list[str]) -> None:
    kernel, architecture, path, image = sys.stdin.buffer.read().split(b"\n", 3)
    text = translate(
        image, kernel.decode(), int(architecture), ptxas, lambda forms: compile_forms(forms, compiler, cache)
    )
    with appearing(Path(os.fsdecode(path))) as output:
        output.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
