"""tests/portable, with Python, CMake and Ninja for Windows, under Wine."""

import platform
import shutil
import sys

import pytest
from support import ROOT, run

MISSING = [it for it in ("wine", "wineserver", "micromamba") if not shutil.which(it)]
# pip judges a requirement's markers by this Python, so it would miss the last two.
PACKAGES = [ROOT, "cmake", "ninja", "pytest", "unidiff", "colorama", "exceptiongroup"]
PYTHON = "3.10"


def on_drive_z(*paths):
    return ";".join(f"Z:{path}".replace("/", "\\") for path in paths)


@pytest.fixture
def windows_python(tmp_path):
    python, packages = tmp_path / "python", tmp_path / "packages"
    conda = ("--yes", "--quiet", "--channel", "conda-forge", "--platform", "win-64")
    run("create", *conda, "--prefix", python, f"python={PYTHON}", program=["micromamba"])
    shutil.rmtree(python / "lib", ignore_errors=True)  # to Windows it is Lib, and would hide that
    wheels = ("--only-binary", ":all:", "--platform", "win_amd64", "--python-version", PYTHON, "--no-compile")
    run("install", *wheels, "--target", packages, *PACKAGES, program=[sys.executable, "-m", "pip"])
    env = {
        "WINEPREFIX": str(tmp_path / "prefix"),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "mscoree=;mshtml=",  # or it offers to download .NET and a browser
        "WINEPATH": on_drive_z(python, python / "Library/bin", packages / "bin"),
        "LC_ALL": "C.UTF-8",  # for the names of files. The code page stays 1252
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPATH": on_drive_z(packages),
    }
    yield lambda *args: run(*args, program=["wine", python / "python.exe"], cwd=tmp_path, env=env, stdin=b"")
    run("--kill", program=["wineserver"], env=env, status=None)
    for folder in (python, packages, tmp_path / "prefix"):  # about a gigabyte
        shutil.rmtree(folder, ignore_errors=True)


@pytest.mark.slow
@pytest.mark.skipif(bool(MISSING), reason="install Debian's wine and wine64, and micromamba")
@pytest.mark.skipif(platform.machine() != "x86_64", reason="Python for Windows needs an x86-64 processor")
def test_the_portable_tests_pass(windows_python, tmp_path):
    folders = f"--basetemp={on_drive_z(tmp_path / 'work')}", on_drive_z(ROOT / "tests/portable")
    summary = windows_python("-m", "pytest", "-p", "no:cacheprovider", "--tb=short", *folders).out
    assert "platform win32" in summary and " passed" in summary and "skipped" not in summary
