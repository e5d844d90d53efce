"""What the `g` of every case on the emulator does."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

from patchkit.difftest.driver.session import Session
from patchkit.emulator.report import COUNTS_VARIABLE, REPORT_FILE, REPORT_VARIABLE, Counts, read_report


class EmulatedSession(Session):
    is_emulated = True

    def open(self) -> None:
        os.environ[REPORT_VARIABLE] = str(self._channel.folder / REPORT_FILE)
        os.environ[COUNTS_VARIABLE] = "1" if self.job.counts else ""
        super().open()

    @contextmanager
    def counting(self) -> Iterator[None]:
        """Under --bench, record what the launches in here cost."""
        report = self._channel.folder / REPORT_FILE
        earlier = len(read_report(report).counts) if self.job.counts else 0
        yield
        if self.job.counts:
            self.record(counts=Counts(*map(sum, zip(*read_report(report).counts[earlier:], strict=True))))
