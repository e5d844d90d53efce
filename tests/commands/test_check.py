"""`check`, `status` and `diff`, which change nothing."""

import shutil

import yaml
from support import PATCHKIT, ROOT, commit_all, edit, git, read_files, run, write_files


def test_check_needs_no_tree_and_makes_none(work):
    assert work("check").out == "3/3 hunks assigned to 2 patches\n"
    assert not work.tree.exists()
    assert "there is no tree" in work("check", "--applied", status=1).err


def test_zero_hunks_is_no_success(empty):
    assert "there are no hunks to check" in empty("check", status=1).err


def test_an_unassigned_hunk(work):
    work.patch("unassigned", edit("Scales", "Grows", "README"))
    done = work("check", status=1)
    assert done.out.endswith("3/4 hunks assigned to 2 patches\n")
    assert "patchkit assign" in done.err


def test_a_stale_tree_fails_only_with_applied(work):
    work("apply")
    work.patch("triple", edit("* 2.0f", "* 4.0f"))
    work("check")
    problems = work("check", "--applied", "--json", status=1).json["problems"]
    assert [(it["kind"], it["file"]) for it in problems] == [("not-applied", "tree/src/scale.c")]


def test_hand_edits_are_found_and_ignored_files_passed_over(work):
    work("apply")
    write_files(work.tree, {"build/deep/x": "", "src/scale.o": ""})
    work("check", "--applied")
    write_files(work.tree, {"src/new.c": ""})
    (work.tree / "README").unlink()
    (work.tree / "src/scale.h").chmod(0o755)
    work.replace("\n", "\r\n")
    problems = work("check", "--json", status=1).json["problems"]
    assert {it["file"]: it["message"] for it in problems} == {
        "tree/README": "deleted by hand",
        "tree/src/new.c": "added by hand",
        "tree/src/scale.h": "its mode was changed by hand",
        "tree/src/scale.c": "its line endings were changed, perhaps by an editor or by git's core.autocrlf",
    }


def test_a_parked_patch_fails_unless_it_is_allowed(empty):
    empty.patch("later", edit("gone", "back"), parked={"reason": "conflict", "base": "../../upstream"})
    assert [it["kind"] for it in empty("check", "--json", status=1).json["problems"]] == ["parked"]
    assert [it["kind"] for it in empty("check", "--allow-parked", "--json").json["warnings"]] == ["parked"]


def test_github_annotations_cannot_be_forged(work):
    work.patch("triple", edit("100% gone\n::warning::forged\n", ""))
    done = work("check", status=1, env={"GITHUB_ACTIONS": "true"})
    (annotation,) = [line for line in (done.out + done.err).splitlines() if line.lstrip().startswith("::")]
    assert annotation.startswith(
        "::error file=patches/lib/triple.toml,line=3::anchor not found in src/scale.c%0A"
    )
    assert work("check", "--json", status=1, env={"GITHUB_ACTIONS": "true"}).json["ok"] is False


def test_status(work):
    work.patch("same", edit("Scales", "Grows", "README"), status="local", reason="ours")
    work("apply")
    work.patch("triple", edit("* 2.0f", "* 4.0f"))
    work.patch("more", edit("* 4.0f", "* 4.5f"), requires=["triple"])
    work.patch("old", status="merged")
    work.replace("Grows", "Shrinks", "README")
    assert work("status").out == (
        "patch    status    tree         hunks    requires\n"
        "half     pending   applied      2\n"
        "more     pending   not applied  1        triple\n"
        "old      merged    merged       0\n"
        "same     local     edited       1\n"
        "triple   pending   out of date  1\n"
        "\n"
        "1 file changed by hand; `patchkit capture NAME` keeps the edits:\n"
        "  README\n"
    )


def test_the_diff_of_a_stacked_patch_applies_on_what_it_requires(work):
    work.patch("more", edit("* 3.0f", "* 3.5f"), requires=["triple"])
    work("apply")
    commit_all(copy := shutil.copytree(work.upstream, work.root / "copy"))
    assert "on top of triple" in work("diff", "more").err
    for names in (["triple", "half"], ["more"]):
        git(copy, "apply", "-C0", stdin=work("diff", *names).out.encode())
    assert read_files(copy) == read_files(work.tree)


def test_a_malformed_gitignore_line_matches_nothing(work):
    write_files(work.upstream, {".gitignore": "foo\\\n!\n[z-a]\n*.o\n!keep.o\n"})
    work("apply")
    write_files(work.tree, {"a.o": "", "keep.o": "", "foo": ""})
    assert {it["file"] for it in work("check", "--json", status=1).json["problems"]} == {
        "tree/foo",
        "tree/keep.o",
    }


def test_status_with_a_broken_and_a_deleted_patch(work):
    work.patch("words", edit("Scales", "Grows", "README"))
    work("apply")
    work.patch("triple", edit("absent", ""))
    (work.registry / "half.toml").unlink()
    write_files(work.tree, {"README": "junk"})
    done = work("status", "--json").json
    assert {row["name"]: row["state"] for row in done["patches"]} == {"triple": "broken", "words": "edited"}
    assert (done["hand_edits"], done["removed"]) == (["README"], ["half"])


def test_check_warns_of_a_pull_request_that_split_would_refuse(work):
    work.patch("triple", edit("* 2.0f", "* 3.0f"), status="local", reason="ours")
    work.patch("more", edit("* 3.0f", "* 3.5f"), requires=["triple"])
    assert "warning: more requires triple, which is local" in work("check").err


def test_the_action_checks_the_default_registry_when_its_list_is_blank(work):
    script = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"][-1]["run"]
    env = {"PATCHKIT": PATCHKIT, "REGISTRIES": "\n", "APPLIED": "false"}
    done = run(script, program=["bash", "-eo", "pipefail", "-c"], cwd=work.root, env=env)
    assert done.out == "3/3 hunks assigned to 2 patches\n"


def test_the_action_passes_its_flags_on(work):
    script = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"][-1]["run"]

    def action(**inputs):
        env = {"PATCHKIT": PATCHKIT, "REGISTRIES": "", "APPLIED": "false", **inputs}
        return run(
            script, program=["bash", "-eo", "pipefail", "-c"], cwd=work.root, env=env, status=None
        ).status

    work.patch("triple", edit("* 2.0f", "* 3.0f"), status="local", reason="ours")
    work.patch("more", edit("* 3.0f", "* 3.5f"), requires=["triple"])
    assert [action(STRICT=it) for it in ("false", "true", "yes")] == [0, 1, 2]
    work.patch("more", edit("absent", ""), parked={"base": "old"})
    assert [action(ALLOW_PARKED=it) for it in ("false", "true", "yes")] == [1, 0, 2]
