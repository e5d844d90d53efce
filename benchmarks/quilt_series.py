"""Hold import and export to quilt and git am, on Debian source packages.

    apt-get source --download-only cron openssh
    python benchmarks/quilt_series.py *.dsc

Needs dpkg-source, quilt and git. The exit status is 1 if any tree differs from quilt's.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tabulate import tabulate

from patchkit.tree.folder import Folder

GIT = ("git", "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com")


def run(folder: Path, *command: str | Path, **env: str) -> bytes:
    done = subprocess.run(command, cwd=folder, env=os.environ | env, capture_output=True)
    if done.returncode:
        sys.exit(
            f"{' '.join(map(str, command))} failed:\n{(done.stdout + done.stderr).decode(errors='replace')}"
        )
    return done.stdout


def patchkit(root: Path, registry: str, *args: str) -> bytes:
    return run(root, sys.executable, "-m", "patchkit", "-r", registry, *args)


def imported(root: Path, series: str, name: str) -> list[dict[str, object]]:
    patchkit(root, f"{name}-patches", "init", "--source", "upstream", "--tree", name)
    patches = json.loads(patchkit(root, f"{name}-patches", "import", series, "--json"))["patches"]
    patchkit(root, f"{name}-patches", "apply")
    return list(patches)


def pushed(root: Path, series: str, name: str) -> None:
    tree = shutil.copytree(root / "upstream", root / name, symlinks=True)
    run(tree, "quilt", "--quiltrc=-", "push", "-a", QUILT_PATCHES=str(root / series))
    shutil.rmtree(tree / ".pc")


def row(dsc: Path, root: Path) -> list[object]:
    run(root, "dpkg-source", "--no-check", "--no-copy", "--skip-patches", "-x", dsc, "upstream")
    (root / "upstream/debian/patches").rename(root / "series")
    pushed(root, "series", "quilt")
    patches = imported(root, "series", "import")
    patchkit(root, "import-patches", "export", "out")
    clone = shutil.copytree(root / "upstream", root / "am", symlinks=True)
    mails = sorted(root.glob("out/*.patch"))
    for command in (["init"], ["add", "-Af"], ["commit", "-m", "upstream"], ["am", *mails]):
        run(clone, *GIT, *command)
    pushed(root, "out", "push")
    imported(root, "out", "again")
    wanted = dict(Folder(root / "quilt"))
    same = [
        "same" if dict(Folder(root / it)) == wanted else "DIFFERS" for it in ("import", "am", "push", "again")
    ]
    return [dsc.stem, len(patches), sum(not patch["requires"] for patch in patches), *same]


def main() -> int:
    rows = []
    for name in sys.argv[1:] or sys.exit(__doc__):
        with tempfile.TemporaryDirectory() as scratch:
            rows.append(row(Path(name).resolve(), Path(scratch)))
    headers = [
        "package",
        "patches",
        "stand alone",
        "import",
        "export, git am",
        "export, quilt",
        "export, import",
    ]
    print(tabulate([*rows, ["all", *(sum(it[n] for it in rows) for n in (1, 2))]], headers))
    return int(any("DIFFERS" in it for it in rows))


if __name__ == "__main__":
    sys.exit(main())
