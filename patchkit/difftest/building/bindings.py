"""Turn the tree's own headers into a cffi module, which a case's process loads without parsing C."""

from __future__ import annotations

import contextlib
import io
import json
import re
from pathlib import Path

from patchkit.core.errors import CannotRun
from patchkit.difftest.building.includes import included_names
from patchkit.difftest.building.store import Store
from patchkit.difftest.tools import compiler, digest, file_digest, run

_INCLUDES = "".join(f'#include "{name}"\n' for name in ("ggml.h", "ggml-alloc.h", "ggml-backend.h"))
_STRUCTS = "../src/ggml-backend-impl.h"  # of backends and devices, from which a second device is made
_INTEGER_MACRO = re.compile(r"^#define (GGML_\w+) (\d+|0x[0-9a-fA-F]+)$", re.MULTILINE)
# The standard headers are left empty. cffi knows these types by itself; pycparser must be told their names.
_STANDARD_TYPES = (
    *("bool", "size_t", "ssize_t", "ptrdiff_t", "intptr_t", "uintptr_t", "wchar_t", "FILE"),
    *(f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)


def make_bindings(store: Store, include: Path) -> Path:
    """A Python file that defines `ffi`, and `PARAMETERS`: the names of each function's parameters."""
    import cffi

    paths = [*sorted(include.rglob("*")), *filter(Path.exists, [include / _STRUCTS])]
    headers = [(path.relative_to(include), file_digest(path)) for path in paths]
    step = digest(headers, cffi.__version__, Path(__file__).read_bytes())
    if stored := store.find(step):
        return stored.path
    with store.scratch() as scratch:
        from pycparser.c_parser import ParseError

        try:
            _write_module(_preprocess(include, scratch), scratch / "bindings.py")
        except (cffi.CDefError, cffi.FFIError, ParseError) as error:
            raise CannotRun(f"could not read the declarations in ggml's headers: {error}") from None
        return store.keep(step, scratch / "bindings.py").path


def _preprocess(include: Path, scratch: Path) -> str:
    for header in include.glob("*.h"):
        for name in included_names(header.read_bytes()):
            if re.fullmatch(r"\w+\.h", name) and not (include / name).exists():
                (scratch / name).touch()
    flags = ["-xc", "-E", "-P", "-undef", "-nostdinc", "-I", str(include), "-I", str(scratch), "-"]
    includes = _INCLUDES + f'#include "{_STRUCTS}"\n' * (include / _STRUCTS).exists()
    code = run([*compiler(), *flags], "preprocess ggml.h", stdin=includes)
    macros = run([*compiler(), "-dM", *flags], "preprocess ggml.h", stdin=includes)
    return "".join(sorted(f"{found[0]}\n" for found in _INTEGER_MACRO.finditer(macros))) + code


def _write_module(text: str, path: Path) -> None:
    import cffi
    from pycparser import c_ast, c_generator, c_parser

    ffi = cffi.FFI()
    code = _INTEGER_MACRO.sub("", text)
    code = re.sub(r"sizeof\((u?int\d+_t|float|char)\)", lambda found: str(ffi.sizeof(found[1])), code)
    prelude = "".join(f"typedef int {name};" for name in _STANDARD_TYPES)
    declarations = [
        node
        for node in c_parser.CParser().parse(prelude + code).ext[len(_STANDARD_TYPES) :]
        if isinstance(node, c_ast.Typedef) or (isinstance(node, c_ast.Decl) and "static" not in node.storage)
    ]
    parameters = {}
    for node in declarations:
        if isinstance(node, c_ast.Decl) and isinstance(node.type, c_ast.FuncDecl):
            node.funcspec = []  # _Noreturn
            parameters[node.name] = [getattr(item, "name", None) for item in node.type.args or ()]
    ffi.cdef("".join(f"{found[0]}\n" for found in _INTEGER_MACRO.finditer(text)))
    ffi.cdef(c_generator.CGenerator().visit(c_ast.FileAST(declarations)), override=True)  # typedefs repeat
    ffi.set_source("ggml", None)
    with contextlib.redirect_stdout(io.StringIO()):  # cffi announces the file
        ffi.emit_python_code(str(path))
    with path.open("a") as module:
        module.write(
            f"import json\nPARAMETERS = json.loads({json.dumps(parameters)!r})\n"
        )  # quick to compile
