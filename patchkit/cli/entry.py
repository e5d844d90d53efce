"""The program's entry point."""

import gc
import io
import os
import sys


def main() -> None:
    sys.stderr = sys.stderr or open(os.devnull, "w", encoding="utf-8")  # noqa: SIM115  it was closed
    if os.name == "nt" and "PYTHONIOENCODING" not in os.environ:
        for stream in (sys.stdout, sys.stderr):  # a pipe would get a code page that lacks most characters
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors=stream.errors)
    if fallback := os.environ.get("PATCHKIT_FALLBACK_CACHE"):
        from patchkit.tree.cache import is_writable

        if not is_writable():
            os.environ["PATCHKIT_CACHE"] = fallback
    if "apply" in sys.argv:
        from patchkit.cli import apply_cache

        if apply_cache.replay():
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
    from patchkit.cli.render import terminal
    from patchkit.cli.render.apply import show
    from patchkit.ops.apply import apply
    from patchkit.ops.common.context import Context

    try:
        with terminal.running_command():
            show(apply(Context(registry, terminal.TerminalReporter())))
    except KeyboardInterrupt:
        sys.exit("\nAborted!")
    except BrokenPipeError:
        os._exit(1)  # an ordinary exit would flush the pipe again
