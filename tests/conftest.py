import os
from collections import Counter

import pytest
import second_opinion
from support import Workspace, edit

second_opinion.install()


def pytest_terminal_summary(terminalreporter):
    """One line for each reason to skip, which says how to get what is missing."""
    skipped = terminalreporter.stats.get("skipped", ())
    reasons = Counter(report.longrepr[2].removeprefix("Skipped: ") for report in skipped)
    if reasons:
        terminalreporter.section("not run on this machine")
    for reason, number in reasons.most_common():
        terminalreporter.line(f"{number} test{'s' * (number > 1)}: {reason}")


@pytest.fixture(autouse=True)
def sealed(request, monkeypatch, tmp_path_factory):
    """No test sees the user's git or patchkit settings. Only slow ones share the user's cache."""
    for name in [name for name in os.environ if name.startswith(("GITHUB_", "PATCHKIT_REGISTRY"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    for who in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{who}_NAME", "Test")
        monkeypatch.setenv(f"GIT_{who}_EMAIL", "test@example.com")
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setenv("PATCHKIT_CACHE", str(tmp_path_factory.mktemp("cache")))
        monkeypatch.setenv("NETRC", os.devnull)


@pytest.fixture
def empty(tmp_path):
    """A workspace with no patches."""
    return Workspace(tmp_path)


@pytest.fixture
def work(empty):
    """A workspace with two independent patches, not yet applied."""
    empty.patch("triple", edit("* 2.0f", "* 3.0f"))
    empty.patch(
        "half", edit("+ 1.0f", "+ 0.5f"), edit("float shift(", "/* half */\nfloat shift(", "src/scale.h")
    )
    return empty
