"""The examples for Cargo and scikit-build-core, built with the real tools."""

import shutil
import sys

import pytest
from downstream import with_tools
from support import ROOT, run, write_files

pytestmark = pytest.mark.slow


def example(name, tmp_path, bundle):
    left_out = shutil.ignore_patterns("cmake", "dist", "target", "vendor")
    folder = shutil.copytree(ROOT / "examples" / name, tmp_path / "my example", ignore=left_out)
    shutil.copytree(bundle, folder / "cmake")
    return folder


@pytest.mark.skipif(not shutil.which("cargo"), reason="it needs cargo: install Debian's cargo")
def test_cargo(tmp_path, bundle):
    folder = example("cargo", tmp_path, bundle)
    triple = (folder / "patches/scale/triple.toml").read_text()

    def cargo_run(status=0):
        return run("run", "--offline", program=["cargo"], cwd=folder, env=with_tools(), status=status)

    assert cargo_run().out == "30\n"
    assert "Compiling" not in cargo_run().err
    (folder / "patches/scale/triple.toml").unlink()
    assert cargo_run().out == "20\n"
    write_files(folder, {"patches/scale/new.toml": 'parked = { reason = "x", base = "old" }\n' + triple})
    assert "patchkit: new is parked" in cargo_run().err
    write_files(folder, {"patches/scale/new.toml": triple.replace("x * 2", "absent")})
    assert "new.toml" in cargo_run(status=101).err


def test_scikit_build_core(tmp_path, bundle):
    folder = example("python-package", tmp_path, bundle)

    def python(*args):
        return run(*args, program=[sys.executable], cwd=tmp_path, env=with_tools())

    python("-m", "build", "--sdist", "--outdir", "dist", folder)
    python("-m", "pip", "install", "--no-cache-dir", "--target", ".", *tmp_path.glob("dist/*.tar.gz"))
    assert python("-c", "import scale_example; print(scale_example.scale(10))").out.strip() == "30"
