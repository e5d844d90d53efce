"""What the `g` of every case on the emulator does."""

from __future__ import annotations

import os

from patchkit.emulator.report import REPORT_FILE, REPORT_VARIABLE
from patchkit.verify.driver.session import Session


class EmulatedSession(Session):
    def open(self) -> None:
        os.environ[REPORT_VARIABLE] = str(self._channel.folder / REPORT_FILE)
        super().open()
