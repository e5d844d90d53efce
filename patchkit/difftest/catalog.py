"""The cases in a `kernels` folder."""

from __future__ import annotations

import inspect
import os
import runpy
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from patchkit.core.errors import BadInput, Place, Problem
from patchkit.core.messages import did_you_mean
from patchkit.difftest.cases import Case, label, parameter_sets
from patchkit.graphs.definitions import USER_FILE, Definitions, load_definitions

_searched: list[str] = []
_imported_before: set[str] = set()  # the modules that were there before those folders were searched


class Catalog:
    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self.cases: list[Case] = []
        self.problems: list[Problem] = []  # of files that could not be loaded
        if folder:
            for file in sorted(folder.rglob("*.py")):
                if not any(part.startswith(("_", ".")) for part in file.relative_to(folder).parts):
                    self._add(file, folder)

    def _add(self, file: Path, folder: Path) -> None:
        try:
            import_module(f"{__package__}.quiet_numpy")
            found = [case for function in load(file, folder).values() for case in _cases(function, file)]
        except (Exception, SystemExit) as error:
            self.problems.append(problem_in(error, folder, Place(str(file))))
            return
        names = {case.name: case.place for case in self.cases}
        for case in found:
            if case.name in names:
                raise BadInput(
                    f"{names[case.name]} has a case named {case.name} too", case.place, "rename one"
                )
        self.cases += found

    def select(self, selector: str, place: Place | None = None) -> list[Case]:
        """By a function's name and by a file's stem; `name[key=value,...]` narrows the parameter sets."""
        if exact := [case for case in self.cases if case.labels and case.id == selector]:
            return exact
        name, _, settings = selector.removesuffix("]").partition("[")
        named = [case for case in self.cases if case.name == name]
        if name == selector or not named:
            named = [case for case in self.cases if name in (case.name, Path(case.place.file).stem)]
        if not named:
            raise BadInput([self._unknown(name, place), *self.problems])
        wanted = {setting.replace(" ", "") for setting in settings.split(",") if setting.strip()}
        chosen = [case for case in named if wanted <= {"=".join(item) for item in case.labels.items()}]
        if not chosen:
            known = "\n".join(case.id for case in named)
            raise BadInput(f"no parameter set matches {selector}; these exist:", place, detail=known)
        return chosen

    def _unknown(self, name: str, place: Place | None) -> Problem:
        if not self.folder:
            hint = 'name the folder of cases in upstream.toml, as in kernels = "../../kernels"'
        else:
            hint = did_you_mean(name, {case.name for case in self.cases})
        return Problem(
            f"there is no case named {name!r}", place, hint or f"write it in {self.folder}/{name}.py"
        )


def load(file: Path, folder: Path) -> dict[str, Callable[..., Any]]:
    """The case functions that a file defines. It may import its neighbours, and the folder's."""
    _look_for_helpers_in(file.parent, folder)
    sys.dont_write_bytecode = True
    module = f"patchkit_case_{file.stem}"
    return {
        value.__name__: value
        for value in runpy.run_path(str(file), run_name=module).values()
        if inspect.isfunction(value) and value.__module__ == module and parameter_sets(value)
    }


def _look_for_helpers_in(*folders: Path) -> None:
    """And forget those of the last file, since two folders may each have a helper of one name."""
    for old in _searched:
        sys.path.remove(old)
        prefix = os.path.join(old, "")
        for name in sys.modules.keys() - _imported_before:
            if str(getattr(sys.modules[name], "__file__", "")).startswith(prefix + name.partition(".")[0]):
                del sys.modules[name]
    _imported_before.clear()
    _imported_before.update(sys.modules)
    _searched[:] = [path for path in dict.fromkeys(map(str, folders)) if path not in sys.path]
    sys.path += _searched


def _cases(function: Callable[..., Any], file: Path) -> Iterator[Case]:
    place = Place(str(file), function.__code__.co_firstlineno)
    seen: Counter[str] = Counter()
    for index, (parameters, options) in enumerate(parameter_sets(function)):
        try:
            inspect.signature(function).bind(None, **parameters)
        except TypeError as error:
            raise TypeError(f"@case does not fit {function.__name__}(g, ...): {error}") from None
        labels = {key: label(value) for key, value in parameters.items()}
        labels |= {"device": options.device} if options.device else {}
        seen[str(labels)] += 1
        if seen[str(labels)] > 1:  # sets that differ only in their options
            labels["set"] = str(seen[str(labels)])
        yield Case(function.__name__, labels, options, place, index)


def checked_definitions(folder: Path | None) -> Definitions:
    """A mistake in the user's own is bad input."""
    try:
        return load_definitions(folder)
    except (Exception, SystemExit) as error:
        folder = folder or Path(__file__).parent
        raise BadInput([problem_in(error, folder, Place(str(folder / USER_FILE)))]) from None


def problem_in(error: BaseException, folder: Path, fallback: Place) -> Problem:
    """An exception, placed at the last line of a case file that it passed through."""
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if folder in Path(frame.filename).parents
    ]
    place, source = fallback, ""
    if isinstance(error, SyntaxError) and error.filename:
        place, source = Place(error.filename, error.lineno or 0), error.text or ""
    elif frames:
        place, source = Place(frames[-1].filename, frames[-1].lineno or 0), frames[-1].line or ""
    return Problem(f"{type(error).__name__}: {error}", place, detail=source.strip(), kind="case")
