import pytest
from support import invoke, run

from patchkit import __version__
from patchkit.cli.main import COMMANDS


@pytest.mark.parametrize("command", COMMANDS)
def test_every_help_has_an_example_and_json(command, tmp_path):
    text = invoke(command, "--help", cwd=tmp_path).out
    assert f" {command}" in text.partition("Example:")[2]
    assert "--json" in text
    assert len(text.splitlines()) <= 48, "it should fit two screens"


def test_no_summary_is_cut_off(tmp_path):
    assert "..." not in invoke("--help", cwd=tmp_path).out.partition("Commands:")[2]


def test_version_and_a_mistyped_command(tmp_path):
    assert invoke("--version", cwd=tmp_path).out == f"patchkit {__version__}\n"
    assert "Did you mean 'apply'?" in invoke("aply", cwd=tmp_path, status=2).err


@pytest.mark.parametrize(
    ("words", "offered"),
    [("patchkit sp", "split"), ("patchkit apply --in", "--into"), ("patchkit status tr", "triple")],
)
def test_completion(work, words, offered):
    env = {"_PATCHKIT_COMPLETE": "bash_complete", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
    assert run(cwd=work.root, env=env).out == f"plain,{offered}\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("bump --json", "--to"),
        ("check --nonsense --json", "--nonsense"),
        ("import --json", "Give a FILE"),
        ("import -p x --json", "'x' is not a valid"),
        ("aply --json", "Did you mean 'apply'?"),
        ("--json check", "--json"),
    ],
)
def test_a_usage_error_is_json_too(work, words, message):
    done = work(*words.split(), status=2)
    [problem] = done.json["problems"]
    assert (done.json["ok"], problem["kind"]) == (False, "usage")
    assert message in problem["message"] and message in done.err


def test_an_argument_that_only_looks_like_the_option_gives_no_json(work):
    assert work("check", "--", "--json", status=2).out == ""
