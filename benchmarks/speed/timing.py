"""Timing whole processes in turn."""

import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

PATCHKIT = str(Path(sys.executable).with_name("patchkit"))

# The peers' work, and ours, must not depend on who runs the benchmark.
ENV = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "GIT_", "QUILT_"))}
ENV |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
for role in ("AUTHOR", "COMMITTER"):
    ENV |= {f"GIT_{role}_NAME": "bench", f"GIT_{role}_EMAIL": "bench@patchkit.invalid"}


def sh(folder, *command, allow=(0,)):
    done = subprocess.run(command, cwd=folder, env=ENV, capture_output=True, text=True)
    if done.returncode not in allow:
        sys.exit(f"{' '.join(map(str, command))} failed in {folder}:\n{done.stdout}{done.stderr}")
    return done.stdout


def bare_python(root):
    """With no package's start-up hook."""
    sh(root, sys.executable, "-m", "venv", "--without-pip", "bare")
    return root / "bare/bin/python"


def cpu_seconds():
    """Of all finished child processes."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@dataclass
class Job:
    folder: Path
    command: list
    prepare: Callable[[], object] = lambda: None  # before each run, and not timed
    allow: tuple = (0,)
    times: list = field(default_factory=list)
    cpu_times: list = field(default_factory=list)

    @property
    def ms(self):
        return 1000 * statistics.median(self.times)

    @property
    def cpu_ms(self):
        return 1000 * statistics.median(self.cpu_times)

    def run(self):
        self.prepare()
        start, used = time.perf_counter(), cpu_seconds()
        sh(self.folder, *self.command, allow=self.allow)
        self.times.append(time.perf_counter() - start)
        self.cpu_times.append(cpu_seconds() - used)

    def megabytes(self):
        """Of the largest process. A small launcher starts it, since a child inherits its parent's peak."""
        self.prepare()
        launcher = (
            "import resource, subprocess, sys; subprocess.run(sys.argv[1:], capture_output=True); "
            "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
        )
        peak = int(sh(self.folder, sys.executable, "-c", launcher, *self.command))
        return peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def interleave(jobs, rounds):
    """One round warms the caches, and is not counted."""
    for _ in range(rounds + 1):
        for job in jobs:
            job.run()
    for job in jobs:
        del job.times[0], job.cpu_times[0]
