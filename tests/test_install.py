"""patchkit as users get it: a wheel, a git URL, the GitHub action and the pre-commit hook."""

import shutil
import sys

import pytest
import yaml
from support import ROOT, commit_all, edit, git, run

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The working tree's packaging files, in a repository of their own."""
    folder = tmp_path_factory.mktemp("source")
    shutil.copytree(ROOT / "patchkit", folder / "patchkit", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".pre-commit-hooks.yaml"):
        shutil.copy(ROOT / name, folder)
    return folder


def pip(*args):
    run(*args, program=[sys.executable, "-m", "pip", "--quiet"])


@pytest.mark.parametrize("form", ["wheel", "git"])
def test_the_job_from_an_install(work, source, tmp_path_factory, form):
    place = tmp_path_factory.mktemp("install")
    if form == "wheel":
        pip("wheel", "--no-deps", "--wheel-dir", place, source)
        (package,) = place.glob("*.whl")
    else:
        commit_all(repository := shutil.copytree(source, place / "repository"))
        package = f"git+{repository.as_uri()}"
    run("-m", "venv", "--without-pip", place / "venv", program=[sys.executable])
    pip("--python", place / "venv/bin/python", "install", "--no-compile", package)

    def patchkit(*args, **options):
        return run(*args, program=[place / "venv/bin/patchkit"], cwd=work.root, **options)

    patchkit("apply")
    work.replace("Scales", "Grows", "README")
    patchkit("capture", "words", "-m", "lib: other words")
    assert patchkit("check", "--applied").out == "4/4 hunks assigned to 3 patches\n"
    assert patchkit("split").out.endswith("4/4 hunks assigned to 3 branches\n")
    patchkit("export", "series")
    assert "words" in patchkit("report").out
    assert "ggml-patchkit[verify]" in patchkit("verify", status=3).err
    patchkit("cmake", "cmake")
    run("cmake/patchkit.pyz", "check", program=[sys.executable, "-S"], cwd=work.root)


def test_the_actions_steps(work, source, tmp_path_factory):
    temp = tmp_path_factory.mktemp("runner")
    install, check = (
        step["run"] for step in yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]
    )

    def step(script, status=0, **env):
        env |= {"RUNNER_TEMP": str(temp), "GITHUB_ACTION_PATH": str(source), "GITHUB_ENV": str(temp / "env")}
        bash = ["bash", "-eo", "pipefail", "-c"]
        return run(script, program=bash, cwd=work.root, status=status, env=env | {"GITHUB_ACTIONS": "true"})

    step(install)
    env = dict([(temp / "env").read_text().strip().split("=")]) | {"REGISTRIES": "", "APPLIED": "false"}
    assert step(check, **env).out == "3/3 hunks assigned to 2 patches\n"
    step(check, 1, **env | {"APPLIED": "true"})
    shutil.copytree(work.registry, work.root / "patches/my other")
    work.patch("triple", edit("absent", ""))
    out = step(check, 1, **env | {"REGISTRIES": "patches/lib\npatches/my other\n"}).out
    assert "::error file=patches/lib/triple.toml,line=3::" in out
    assert out.count("hunks assigned") == 2


def test_the_pre_commit_hook(work, source, tmp_path_factory):
    place = tmp_path_factory.mktemp("hook")
    rev = commit_all(repository := shutil.copytree(source, place / "repository"))
    config = {"repos": [{"repo": str(repository), "rev": rev, "hooks": [{"id": "patchkit-check"}]}]}
    (work.root / ".pre-commit-config.yaml").write_text(yaml.safe_dump(config))
    commit_all(work.root)

    def hook(status):
        env = {"PRE_COMMIT_HOME": str(place / "home")}
        return run("run", program=[sys.executable, "-m", "pre_commit"], cwd=work.root, status=status, env=env)

    hook(0)
    work.patch("triple", edit("absent", ""))
    git(work.root, "add", ".")
    assert "anchor not found" in hook(1).out
