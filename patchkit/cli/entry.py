"""The program's entry point."""


def main() -> None:
    from patchkit.cli.main import patchkit

    patchkit(prog_name="patchkit")
