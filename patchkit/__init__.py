"""Carry patches on a vendored source tree. `patchkit.open` starts the Python API."""

__version__ = "0.1.0"
__all__ = [
    "BadInput",
    "CannotRun",
    "Error",
    "Failure",
    "Problem",
    "Progress",
    "Project",
    "Result",
    "emulate",
    "init",
    "open",
]

# Every command runs this file, so it imports nothing until the API is used, not even `typing`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from patchkit.api import Project, emulate, init, open
    from patchkit.core.errors import BadInput, CannotRun, Problem
    from patchkit.core.errors import PatchkitError as Error
    from patchkit.ops.common.reporter import Progress
    from patchkit.ops.common.result import Failure, Result
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from patchkit import api

        return getattr(api, name)

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
