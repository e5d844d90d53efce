"""A small CMake project that patches a two-file library."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from support import PATCHKIT, Workspace, run, write_files

CMAKE = str(Path(PATCHKIT).with_name("cmake"))
FILES = {
    "CMakeLists.txt": "add_library(lib one.c ten.c)\n",
    "one.c": "int one(void) { return 1; }\n",
    "ten.c": "int ten(void) { return 10; }\n",
    **{f"odd/[id]/{name}": "" for name in ("a;b[", "a|b", "$x", "#", 'q"', "c:d", "é (1)", "end ")},
}
MAIN = '#include <stdio.h>\nint one(void), ten(void);\nint main(void) { printf("%d", one() + ten()); }\n'
LISTS = """\
cmake_minimum_required(VERSION 3.18)
project(app C)
include(cmake/Patchkit.cmake)
{}
add_subdirectory("${{patched}}" lib)
add_executable(app main.c)
target_link_libraries(app lib)
"""


def with_tools():
    """An environment whose PATH has this Python's cmake and ninja."""
    return {"PATH": f"{Path(PATCHKIT).parent}{os.pathsep}{os.environ['PATH']}"}


class Downstream(Workspace):
    def __init__(self, root, bundle, files):
        super().__init__(root, files)
        self.cmake_program = CMAKE
        shutil.copytree(bundle, root / "cmake")
        self.lists("patchkit_apply(REGISTRY patches/lib OUT_VAR patched)")

    def lists(self, lines):
        write_files(self.root, {"CMakeLists.txt": LISTS.format(lines), "main.c": MAIN})

    def cmake(self, *args, status=0, env=None):
        env = with_tools() | (env or {})
        return run(*args, program=[self.cmake_program], cwd=self.root, status=status, env=env)

    def build(self):
        """The files that were compiled, and what the program then prints."""
        out = self.cmake("--build", "build").out
        return set(re.findall(r"Building C object .*/(\w+\.c)\.o", out)), self.answer()

    def answer(self):
        return int(subprocess.check_output([self.root / "build/app"]))
