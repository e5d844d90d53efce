"""The `__main__` of patchkit.pyz. The archive holds all that this file imports, directly or not."""

import sys

if sys.version_info < (3, 10):  # noqa: UP036
    sys.stderr.write("error: patchkit needs Python 3.10 or later, not %d.%d\n" % sys.version_info[:2])  # noqa: UP031
    sys.exit(3)

TYPE_CHECKING = False
if TYPE_CHECKING:  # each is imported when it is used
    from patchkit.cli.commands import apply, check  # noqa: F401

if __name__ == "__main__":
    from patchkit.cli.entry import main

    main()
