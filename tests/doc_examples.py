"""Running the ```console blocks of a page, and holding them to the output that they show."""

import os
import re
import subprocess
from doctest import ELLIPSIS, NORMALIZE_WHITESPACE, OutputChecker
from pathlib import Path

from support import PATCHKIT, ROOT

_BLOCK = re.compile(r"^```(\w+)(?: title=\"([^\"]+)\")?\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


def run_examples(page, folder):
    """Each `$ command` runs in `folder`, and what follows it must be its stdout and stderr.

    `...` stands for any text. A block with title="PATH" after its language is written to that file first.
    A command that shows no output must succeed, and may print anything.
    """
    env = os.environ | {"PATH": f"{Path(PATCHKIT).parent}{os.pathsep}{os.environ['PATH']}"}
    commands = 0
    for language, title, text in _BLOCK.findall((ROOT / page).read_text()):
        if title:
            (folder / title).parent.mkdir(parents=True, exist_ok=True)
            (folder / title).write_text(text)
        for command, shown in _COMMAND.findall(text) if language == "console" else ():
            done = subprocess.run(
                ["bash", "-c", command], cwd=folder, env=env, stdout=-1, stderr=subprocess.STDOUT, text=True
            )
            agrees = OutputChecker().check_output(shown, done.stdout, ELLIPSIS | NORMALIZE_WHITESPACE)
            assert agrees if shown.strip() else done.returncode == 0, f"$ {command}\n{done.stdout}"
            commands += 1
    assert commands, f"{page} has no examples"
