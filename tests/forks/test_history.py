import subprocess
import sys

import pytest
from support import commit_all, git, write_files

from patchkit.tree.git import Git
from patchkit.tree.history import History


@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
def test_neither_the_users_settings_nor_a_hook_change_what_is_read(tmp_path, monkeypatch, algorithm):
    folder = write_files(tmp_path / "clone", {"a": "1\n", "*": "star\n"})
    first = commit_all(folder, "first", f"--object-format={algorithm}")
    git(folder, "mv", "a", "é b")
    second = commit_all(folder, "café:\nin two lines\n\n:100644 is no change\n")
    for setting in ("i18n.logOutputEncoding=latin1", "log.follow=true", "color.ui=always", "core.abbrev=5"):
        git(folder, "config", *setting.split("="))
    for name in ("GIT_DIR", "GIT_OBJECT_DIRECTORY"):
        monkeypatch.setenv(name, str(tmp_path))
    history = History(Git(folder))
    author = "Test <test@example.com>"
    assert history.log(second) == [
        (first, (), author, "first", ""),
        (second, (first,), author, "café: in two lines", ":100644 is no change\n"),
    ]
    assert [it.id for it in history.log(second, paths=["*"])] == [first]
    entry = history.changes(first)["a"][1]
    assert history.changes(second) == {"a": (entry, None), "é b": (None, entry)}


def test_gitpython_is_loaded_only_to_read_history(work):
    calls = "project = patchkit.open(); project.apply(); project.split(); project.bump('upstream')"
    script = f"import sys, patchkit; {calls}; sys.exit('git' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], cwd=work.root).returncode == 0
