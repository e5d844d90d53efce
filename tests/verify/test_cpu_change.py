"""How much of a change this machine's preprocessor and CMake let through."""

import pytest

from patchkit.core.files import File
from patchkit.difftest.building.context import BuildContext
from patchkit.difftest.targets.cpu import cpu
from patchkit.difftest.targets.processors.change import CpuChange
from patchkit.difftest.trees import Pair, Sources, Variant

SOURCE, SCRIPT = "ggml/src/ggml-cpu/a.c", "ggml/src/more.cmake"
TREE = {
    "ggml/CMakeLists.txt": "add_library(ggml src/ggml-cpu/a.c)\ninclude(src/more.cmake)\n",
    "ggml/include/ggml.h": "",
    SOURCE: "int a;\n",
    SCRIPT: "",
}


def change(path, old, new):
    sources = Sources({name: File(text.encode()) for name, text in {**TREE, path: old}.items()})
    sides = Variant("stock", sources, {}), Variant("patched", sources, {path: File(new.encode())})
    return CpuChange(BuildContext(), Pair(*sides))


def under(condition, rest=""):
    return f"#if {condition}\nint a;\n{rest}#endif\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "old", "new", "unseen"),
    [
        (SOURCE, "int a;\n", under("!defined(NOBODYS)"), [2]),
        (SOURCE, under("A"), under("A || B"), [2]),
        (SOURCE, under("A"), under("!A"), []),
        (SOURCE, under("0"), under("A"), [2]),
        (SOURCE, under("A"), "int a;\n", []),
        (SOURCE, under("A", "#else\nint b;\n"), under("A", "#elif !B\nint c;\n#else\nint b;\n"), []),
        (SOURCE, under("A", "#else\nint b;\n"), under("A", "#elif B\n#else\nint b;\n"), [5]),
        (SOURCE, f"{under('!A')}int b;\n", under("!A", "int b;\n"), [3]),
        (SOURCE, under("A", "int b;\n"), under("A"), [3]),
        (SCRIPT, "", "if (NOT NOBODYS)\n  set(A\n    1)\nendif()\n", []),
        (SCRIPT, "", "set(A 1)\nif (NOBODYS)\n  set(B 1)\nelse()\n  set(B 2)\nendif()\n", [3]),
        (SCRIPT, "set(A 1)\n", "if (NOT NOBODYS)\nset(A 1)\nendif()\n", [2]),
        (SCRIPT, "set(A 1)\n", "if (NOBODYS)\nset(A 1)\nendif()\n", []),
        (SCRIPT, "", "function(never)\n  set(A 1)\nendfunction()\n", [2]),
    ],
)
def test_what_this_machine_does_not_see(path, old, new, unseen):
    found = change(path, old, new)
    assert found.code and not found.is_plain
    assert [it.line for it in found.places(found.code - found.seen_by(cpu()))] == unseen


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        (SOURCE, "#ifdef A\nint a;\n#endif\n", "#if defined(A) // why\nint a;\n#endif // A\n"),
        (SOURCE, under("0"), under("0", "int b;\n")),
        (SCRIPT, "if (A)\nset(B 1)\nendif()\n", "if (A)\n# why\nset(B 1)\nendif()\n"),
    ],
)
def test_what_no_build_could_see_is_no_change(path, old, new):
    assert not change(path, old, new).code
