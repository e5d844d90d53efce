"""unidiff's check is in force, and can fail."""

import pytest
from unidiff import UnidiffParseError

from patchkit.formats import diff_writer


@pytest.mark.parametrize("command", [["diff"], ["export", "out"]])
@pytest.mark.parametrize(("right", "wrong"), [(b"3.0f", b"4.0f"), (b"@@ -1,", b"@@ -1,1"), (b"+1,", b"+2,")])
def test_a_wrong_diff_fails_the_test_that_wrote_it(work, monkeypatch, command, right, wrong):
    hunks = diff_writer._hunks
    monkeypatch.setattr(
        diff_writer, "_hunks", lambda *sides: [it.replace(right, wrong) for it in hunks(*sides)]
    )
    with pytest.raises((AssertionError, UnidiffParseError)) as raised:
        work(*command)
    assert any(entry.path.name == "second_opinion.py" for entry in raised.traceback)
