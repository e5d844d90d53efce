import sys
import zipfile

import pytest
from support import ROOT, invoke, run, write_files


@pytest.fixture
def pyz(work, bundle):
    """Runs it with no site-packages and nothing on the PATH."""
    program = [sys.executable, "-I", "-S", bundle / "patchkit.pyz"]
    return lambda *args, **options: run(*args, program=program, cwd=work.root, env={"PATH": ""}, **options)


def test_it_is_the_packages_own_code_and_the_same_each_time(bundle, tmp_path):
    invoke("cmake", ".", cwd=tmp_path)
    assert (tmp_path / "patchkit.pyz").read_bytes() == (bundle / "patchkit.pyz").read_bytes()
    assert {file["action"] for file in invoke("cmake", ".", "--json", cwd=tmp_path).json["files"]} == {
        "unchanged"
    }
    with zipfile.ZipFile(bundle / "patchkit.pyz") as archive:
        assert (
            archive.read("patchkit/core/planning/plan.py")
            == (ROOT / "patchkit/core/planning/plan.py").read_bytes()
        )
        assert not [name for name in archive.namelist() if name.startswith(("git/", "patchkit/tree/history"))]
        assert {name.split("/")[1] for name in archive.namelist() if name.startswith("licenses/")} == {
            *("click", "locket", "pathspec", "tomli", "ggml-patchkit")
        }


@pytest.mark.thorough
def test_it_applies_and_checks_on_a_bare_python(work, pyz):
    pyz("apply")
    assert "3.0f" in work.read()
    write_files(work.tree, {"build/ignored.o": ""})
    assert pyz("check", "--applied").out == "3/3 hunks assigned to 2 patches\n"
    assert "the ggml-patchkit package does" in pyz("split", status=2).err


@pytest.mark.thorough
def test_a_newer_registry_says_how_to_refresh_it(work, pyz):
    write_files(work.registry, {"upstream.toml": "format = 2\nnovelty = true\n"})
    assert "`patchkit cmake DIR` refreshes" in pyz("apply", status=2).err
