"""Running a whole program that was built from the tree."""

from __future__ import annotations

import os
import signal
import subprocess
from collections.abc import Mapping

from patchkit.difftest.driver.session import Session, StopRun
from patchkit.difftest.processes import STOPPED_FROM_OUTSIDE, ProcessExit, last_lines, search_variable
from patchkit.difftest.runs import RunOutcome


class ProgramSession(Session):
    exit_status = 0  # of the last program

    def command_for(self, program: str) -> list[str]:
        return [str(self.job.build.folder / program)]

    def execute(self, *arguments: object, may_exit: int = 0, env: Mapping[str, str] = {}) -> str:
        """Run the case's `program` and give its standard output. If it fails, the run is a `crash`."""
        name, folder = self.job.case.options.program, self.job.build.folder
        if not name:
            raise ValueError('g.execute needs a target to build, as in @case(program="whisper-cli")')
        variable = search_variable()
        search = os.pathsep.join(filter(None, (str(folder), os.environ.get(variable))))
        with self.under_test():
            done = subprocess.run(
                [*self.command_for(name), *map(str, arguments)],
                env={**os.environ, **env, variable: search},
                stdout=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
            )
        if done.returncode in STOPPED_FROM_OUTSIDE:
            signal.raise_signal(signal.SIGKILL)  # that is no outcome, and the runner knows it by this
        self.exit_status = done.returncode
        if done.returncode not in (0, may_exit):
            raise StopRun(
                RunOutcome.CRASH, f"{name}: {ProcessExit(done.returncode, '').cause}\n{last_lines(self.log)}"
            )
        return done.stdout
