"""Runs a shell command with a time limit, and leaves none of its processes behind."""

from __future__ import annotations

import os
import signal
import subprocess
import sysconfig
import tempfile
from contextlib import suppress
from pathlib import Path

from patchkit.verify.running.processes import ProcessExit

# Its standard input is a pipe from this process. If that closes, we were killed, and the command must
# not go on writing to a tree that the next run will use.
_WATCHED = """\
exec 3<&0 </dev/null
( (trap '' TERM; read -r _ <&3; kill -TERM 0; sleep 1; kill -KILL 0) >/dev/null 2>&1 & )
ulimit -c 0
exec /bin/sh -c "$0" 3<&-
"""
_OF_THE_CALLERS_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")  # set in a git hook
_GRACE = 2  # seconds in which a build tool can stop its own children
_KEPT_BYTES = 1 << 20  # of the output's end


def run_shell(command: str, tree: Path, timeout: float, jobs: int) -> ProcessExit:
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            ["/bin/sh", "-c", _WATCHED, command],
            cwd=tree,
            env=_environment(tree, jobs),
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,
        ) as process,
    ):
        try:
            with suppress(subprocess.TimeoutExpired):
                process.wait(timeout)
            timed_out = process.returncode is None
        finally:
            _end(process)
        log.seek(max(0, log.seek(0, os.SEEK_END) - _KEPT_BYTES))
        return ProcessExit(_status(process.returncode), log.read().decode("utf-8", "replace"), timed_out)


def _environment(tree: Path, jobs: int) -> dict[str, str]:
    inherited = {key: value for key, value in os.environ.items() if key not in _OF_THE_CALLERS_REPOSITORY}
    # Last, so that the CMake and ninja of patchkit's extras serve only where the machine has none.
    path = os.pathsep.join((os.environ.get("PATH", os.defpath), sysconfig.get_path("scripts")))
    ours = {"PATH": path, "PWD": str(tree), "GIT_CEILING_DIRECTORIES": str(tree.parent)}
    return {"CMAKE_BUILD_PARALLEL_LEVEL": str(jobs), **inherited, **ours}


def _end(process: subprocess.Popen[bytes]) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, number)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE)


def _status(code: int) -> int:
    """A shell reports a child's signal as 128 plus its number."""
    return 128 - code if 128 < code < 160 else code
