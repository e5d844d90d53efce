"""[verify], [backend.NAME] and a patch's `test`: how they are read, and that no command loses them."""

import pytest
from support import SCALE, UPSTREAM, Workspace, edit, write_files

from patchkit.registry.load import load_registry

SOURCE = '[source]\npath = "../../upstream"\n'
TABLES = """
# Ours.
[backend.blas]
folder = "ggml/src/ggml-blas/"
cmake = { GGML_BLAS = true, LEVEL = 3, VENDOR = "OpenBLAS" }
device = "BLAS"

[backend.hip]
folder = ["ggml/src/ggml-hip", "ggml/src/ggml-cuda"]
device = "ROCm0"

[backend.hip.cmake]
GGML_HIP = "ON"

[verify]
build = '''
[ -d build ] || mkdir build
[source]
'''
tests = ["tests/**"]
"""
AWKWARD = "grep  -q '100%41 =?x?= é\t\"' a\\b &&\n  --- true"


def test_what_is_read(empty):
    empty.configure(SOURCE + TABLES)
    registry = load_registry(empty.registry)
    options = {"GGML_BLAS": "ON", "LEVEL": "3", "VENDOR": "OpenBLAS"}
    assert registry.backends["blas"][:3] == (("ggml/src/ggml-blas",), options, "BLAS")
    assert registry.backends["hip"][:2] == (("ggml/src/ggml-hip", "ggml/src/ggml-cuda"), {"GGML_HIP": "ON"})
    assert registry.commands[:2] == ("[ -d build ] || mkdir build\n[source]", ("tests/**",))


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ('[backend.x]\nfolder = "a"', 1, "`device` is missing"),
        ('[backend.x]\nfolder = "../a"\ndevice = "X"', 2, "has '..' in it"),
        ('[backend.x]\nfolder = []\ndevice = "X"', 2, "`folder` is empty"),
        ('[backend.x]\nfolder = "a"\ndevice = "X"\ncmake = { -DX = "ON" }', 4, "with no -D"),
        ('[backend.x]\nfolder = "a"\ndevice = "X"\ncmake = "-DX=ON"', 4, "must be a table"),
        ('[backend.cpu]\nfolder = "a"\ndevice = "X"', 1, "cannot be named 'cpu'"),
        ('[backend]\nfolder = "a"', 2, "[backend.NAME]"),
        ('[verify]\ntest = ["a"]', 2, "did you mean 'tests'?"),
        ('[verify]\ntests = "tests/**"', 2, "must be a list"),
        ("[verify]\ntests = ['tests\\*']", 2, "separate folders with /"),
        ('[verify]\ntests = ["./tests"]', 2, "would match no test"),
        ('[verify]\nbuild = ["make"]', 2, "must be a string"),
        ("[verify]\ntimeout = nan", 2, "number of seconds"),
    ],
)
def test_mistakes(work, text, line, message):
    work.configure(f"{SOURCE}{text}\n")
    said = work("check", status=2).err
    assert f"upstream.toml:{5 + line}: " in said and message in said


@pytest.mark.parametrize("config", [SOURCE + TABLES, TABLES + SOURCE])
def test_they_outlast_capture_bump_export_and_import(empty, tmp_path, config):
    empty.configure(config)
    empty.patch("triple", edit("x * 2.0f", "x * 3.0f"), test=AWKWARD)
    empty("apply")
    empty.replace("+ 1.0f", "+ 4.0f")
    empty("capture", "triple")
    empty("export", "series")
    other = Workspace(tmp_path / "other")
    other("import", tmp_path / "series")
    write_files(tmp_path / "newer", {**UPSTREAM, "src/scale.c": SCALE.replace("return x", "return  x")})
    empty("bump", "--to", "newer")
    assert (empty.registry / "upstream.toml").read_text().endswith(config.replace('/upstream"', '/newer"'))
    assert [load_registry(it.registry).patches["triple"].test for it in (empty, other)] == [AWKWARD] * 2
