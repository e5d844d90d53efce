"""The program's entry point."""

import gc
import os
import sys


def main() -> None:
    if "apply" in sys.argv:
        from patchkit.cli import receipt

        if receipt.replay():
            return
    gc.set_threshold(500_000)  # nearly all that a command makes lives to its end, so looking is a waste
    try:
        match sys.argv[1:]:
            case ["apply"]:
                _plain_apply(os.environ.get("PATCHKIT_REGISTRY"))
            case ["-r", registry, "apply"]:
                _plain_apply(registry)
            case _:
                from patchkit.cli.main import patchkit

                patchkit(prog_name="patchkit")
    finally:
        gc.freeze()


def _plain_apply(registry: str | None) -> None:
    """The everyday command has no options to parse, and importing click would be a tenth of its time."""
    from patchkit.cli import applying, output
    from patchkit.registry.load import find_registry

    try:
        with output.running_command():
            applying.apply(find_registry(registry))
    except KeyboardInterrupt:
        sys.exit("\nAborted!")
    except BrokenPipeError:
        os._exit(1)  # an ordinary exit would flush the pipe again
