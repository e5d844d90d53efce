"""The program's entry point."""

import sys


def main() -> None:
    if "apply" in sys.argv:
        from patchkit.cli import receipt

        if receipt.replay():
            return
    from patchkit.cli.main import patchkit

    patchkit(prog_name="patchkit")
