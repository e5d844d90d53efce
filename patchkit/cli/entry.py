"""The program's entry point."""

import gc
import sys


def main() -> None:
    if "apply" in sys.argv:
        from patchkit.cli import receipt

        if receipt.replay():
            return
    gc.set_threshold(500_000)  # nearly all that a command makes lives to its end, so looking is a waste
    from patchkit.cli.main import patchkit

    try:
        patchkit(prog_name="patchkit")
    finally:
        gc.freeze()
