"""A small upstream, and the rules that flatten it and prefix its names."""

import tomlkit
from support import Workspace, edit, read_files

CORE = """\
#include "lib.h"

int lib_one(void) {
    return 1;
}

int lib_two(void) {
    return lib_one() + 1;
}
"""
FILES = {
    "core/src/lib.c": CORE,
    "core/src/cpu/add.c": "int lib_add(int a) {\n    return a + 1;\n}\n",
    "core/src/gpu/add.c": "int lib_gpu_add(int a);\n",
    "core/src/CMakeLists.txt": "add_library(lib_core lib.c)\n",
    "core/include/lib.h": "int lib_one(void);\nint lib_two(void);\n",
    "app/main.c": "int main(void) {\n    return lib_two();\n}\n",
    "tests/test.c": "int test(void) {\n    return lib_one() == 1;\n}\n",
    "LICENSE": "lib_license\n",
}
LAYOUT = [
    {"from": "core/src", "to": ".", "include": ["*.c"], "exclude": ["gpu/"]},
    {"from": "core/include", "to": ".", "include": ["*.h"]},
    {"from": "app", "to": ".", "include": ["*.c"]},
    {"from": "LICENSE", "to": "."},
]
PREFIX = [{"old": "lib_", "new": "my_lib_", "files": ["*.c", "*.h"]}]


class Flat(Workspace):
    def __init__(self, root, files=FILES):
        super().__init__(root, files)
        self.rules()

    def rules(
        self, layout=LAYOUT, rewrite=PREFIX, ours=("/CMakeLists.*", "own-*.c"), source="upstream", unneeded=()
    ):
        tables = {"ours": [*ours], "unneeded": [*unneeded], "layout": layout, "rewrite": rewrite}
        tables["source"] = source and {"path": f"../../{source}"}
        self.configure(tomlkit.dumps({key: value for key, value in tables.items() if value}))

    def three(self):
        self.patch("three", edit("lib_one() + 1", "lib_one() + 2", "core/src/lib.c"))

    def texts(self, folder=None):
        return {path: data.decode() for path, (data, _) in read_files(folder or self.tree).items()}

    def refuses(self, *args, status=1):
        """Its errors. It writes nothing."""
        before = read_files(self.root, skip=())
        result = self(*args, status=status)
        assert read_files(self.root, skip=()) == before
        return result.err


def flat_tree(core=CORE):
    texts = {
        "lib.c": core,
        "lib.h": FILES["core/include/lib.h"],
        "cpu/add.c": FILES["core/src/cpu/add.c"],
        "main.c": FILES["app/main.c"],
    }
    return {path: text.replace("lib_", "my_lib_") for path, text in texts.items()} | {
        "LICENSE": "lib_license\n"
    }


PATCHED = CORE.replace("() + 1", "() + 2")
