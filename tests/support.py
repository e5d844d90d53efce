"""What the tests share: the installed command, git, and small projects on disk."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import tomlkit

ROOT = Path(__file__).resolve().parents[1]
PATCHKIT = str(Path(sys.executable).with_name("patchkit"))

SCALE = """\
#include "scale.h"

float scale(float x) {
    return x * 2.0f;
}

float shift(float x) {
    return x + 1.0f;
}
"""
UPSTREAM = {
    "src/scale.c": SCALE,
    "src/scale.h": "float scale(float x);\nfloat shift(float x);\n",
    "README": "Scales things.\n",
    ".gitignore": "build/\n*.o\n",
}


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def run(*args, cwd=None, status=0, env=None, stdin=None, program=(PATCHKIT,)):
    """The installed command, in a process of its own. `status=None` accepts any."""
    done = subprocess.run(
        [*program, *map(str, args)], cwd=cwd, env=os.environ | (env or {}), input=stdin, capture_output=True
    )
    return _checked(
        Result(done.returncode, *(d.decode(errors="replace") for d in (done.stdout, done.stderr))), status
    )


def invoke(*args, cwd, status=0, env=None, stdin=None):
    """The same command in this process, which is ten times quicker."""
    from click.testing import CliRunner

    from patchkit.cli.main import patchkit

    previous = Path.cwd()
    os.chdir(cwd)
    try:
        done = CliRunner().invoke(patchkit, [*map(str, args)], input=stdin, env=env, catch_exceptions=False)
    finally:
        os.chdir(previous)
    return _checked(Result(done.exit_code, done.stdout, done.stderr), status)


def _checked(result, status):
    assert "Traceback" not in result.err, result.err
    assert status in (None, result.status), f"exit {result.status}\n{result.out}{result.err}"
    return result


def git(folder, *args, stdin=None):
    done = subprocess.run(["git", "-C", folder, *map(str, args)], input=stdin, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode(errors="surrogateescape").strip()


def commit_all(folder, message="upstream", *init_options):
    if not (folder / ".git").exists():
        git(folder, "init", "-q", "-b", "main", *init_options)
    git(folder, "add", "-A", "-f")
    git(folder, "commit", "-q", "-m", message)
    return git(folder, "rev-parse", "HEAD")


def write_files(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return folder


def read_files(folder, skip=(".patchkit", ".git")):
    """Each file's bytes, and whether it is executable."""
    return {
        path.relative_to(folder).as_posix(): (path.read_bytes(), bool(path.stat().st_mode & 0o100))
        for path in folder.rglob("*")
        if path.is_file() and not set(path.relative_to(folder).parts) & set(skip)
    }


def edit(anchor, replace, file="src/scale.c", **keys):
    return {"file": file, "anchor": anchor, "replace": replace, **keys}


class Workspace:
    """A folder with upstream/, patches/lib/ and, once applied, tree/. Call it to run patchkit."""

    def __init__(self, root, files=UPSTREAM, config='[source]\npath = "../../upstream"\n'):
        self.root, self.tree, self.registry = root, root / "tree", root / "patches/lib"
        self.upstream = write_files(root / "upstream", files)
        self.configure(config)

    def configure(self, config):
        write_files(
            self.registry, {"upstream.toml": f'format = 1\nname = "lib"\ntree = "../../tree"\n{config}'}
        )

    def patch(self, name, *hunks, **keys):
        table = {"subject": f"lib: {name}", **keys, **({"hunk": list(hunks)} if hunks else {})}
        write_files(self.registry, {f"{name}.toml": tomlkit.dumps(table)})

    def read(self, path="src/scale.c"):
        return (self.tree / path).read_bytes().decode("latin-1")

    def replace(self, old, new, path="src/scale.c"):
        """A hand edit."""
        assert old in self.read(path)
        (self.tree / path).write_bytes(self.read(path).replace(old, new).encode("latin-1"))

    def __call__(self, *args, **options):
        return invoke(*args, cwd=self.root, **options)
