"""`import --fork` on small forks whose right patches are plain to see."""

import pytest
from forks.forking import files_in
from support import SCALE, commit_all, edit, git, read_files, write_files

import patchkit
from patchkit.registry.load import load_registry

DOUBLE = "    return x * 2.0f;\n"
pytestmark = pytest.mark.thorough


def test_the_whole_report(fork):
    fork.commit("Triple\n\nIt was too quiet.", "2.0f", "3.0f")
    fork.commit("Louder", "3.0f", "4.0f")
    taken = fork.commit("Say more", "things", "floats", "README")
    fork.commit("Say more, in upstream's words", "things", "floats", "README", on="main")
    fork.merge()
    before = read_files(fork.work.registry).keys()
    assert "would import" in fork.run("--dry-run").out and read_files(fork.work.registry).keys() == before
    assert fork.run().out == (
        "triple  1 hunk in src/scale.c\n"
        "louder  1 hunk in src/scale.c  requires triple\n"
        f"skipped {taken[:9]} Say more: upstream has it\n"
        "imported 2 hunks in 2 patches\n"
    )
    head = "subject = \"Triple\"\nbody = '''\nIt was too quiet.\n'''\nauthor = \"Test <test@example.com>\"\n"
    assert (fork.work.registry / "triple.toml").read_text().startswith(head)


@pytest.mark.parametrize(
    ("resolved", "lines", "outcome"),
    [
        ("3.0f", {"triple": ["-return x * TWO;", "+return x * 3.0f;"]}, "imported"),
        ("TWO", {}, "conflict"),
        ("THREE", {"unassigned": ["-return x * TWO;", "+return x * THREE;"]}, "conflict"),
    ],
)
def test_a_conflict_ends_as_the_merge_resolved_it(fork, resolved, lines, outcome):
    fork.commit("Triple", "2.0f", "3.0f")
    fork.commit("Name it", "2.0f", "TWO", on="main")
    fork.merge(SCALE.replace("2.0f", resolved))
    assert fork.imported() == (lines, [outcome])


@pytest.mark.parametrize("both", ["ours();\ntheirs();\n", "theirs();\nours();\n"])
def test_insertions_at_one_point_keep_the_order_of_the_merge(fork, both):
    fork.commit("Ours", DOUBLE, f"ours();\n{DOUBLE}")
    fork.commit("Theirs", DOUBLE, f"theirs();\n{DOUBLE}", on="main")
    fork.merge(SCALE.replace(DOUBLE, both + DOUBLE))
    assert fork.imported() == ({"ours": ["+ours();"]}, ["imported"])


def test_a_change_follows_its_file_and_its_lines(fork):
    fork.commit("Check", DOUBLE, f"check(x);\n{DOUBLE}")
    fork.git("checkout", "-q", "main")
    fork.git("mv", "src/scale.c", "scale.c")
    commit_all(fork.folder, "Move")
    fork.merge()
    fork.commit("Rewrite", f"x) {{\n{DOUBLE}", "y) {\nfirst();\nreturn y + y;\n", "scale.c", on="main")
    fork.merge(SCALE.replace(f"x) {{\n{DOUBLE}", "y) {\nfirst();\ncheck(x);\nreturn y + y;\n"), "scale.c")
    assert fork.imported() == ({"check": ["+check(x);"]}, ["imported"])


def test_what_was_taken_back_leaves_no_patch(fork):
    reverted = fork.commit("Triple", "2.0f", "3.0f")
    fork.commit("Half", "1.0f", "0.5f")
    fork.git("revert", "--no-edit", reverted)
    fork.commit("Notes", new="to do\n", path="notes")
    fork.commit("Include", "#include", "#include <math.h>\n#include")
    fork.git("commit", "--allow-empty", "-m", "Run CI")
    fork.commit("Words", "things", "floats", "README", on="main")
    fork.merge(SCALE.replace("1.0f", "0.5f"))
    fork.git("rm", "-q", "notes")
    fork.git("commit", "--amend", "--no-edit")
    assert fork.imported() == (
        {"half": ["-return x + 1.0f;", "+return x + 0.5f;"]},
        ["reverted", "imported", "revert", "undone", "undone", "empty"],
    )


def test_a_file_that_a_merge_brought_back_is_not_deleted(fork):
    fork.git("checkout", "-q", "fork")
    fork.git("rm", "-q", "src/scale.c")
    commit_all(fork.folder, "Remove")
    fork.commit("Words", "things", "floats", "README", on="main")
    fork.git("checkout", "-q", "fork")
    fork.git("merge", "-q", "--no-commit", "-sours", "main")
    fork.git("checkout", "main", ".")
    commit_all(fork.folder, "Merge upstream")
    fork.commit("Triple", "2.0f", "3.0f")
    assert fork.imported() == ({"triple": ["-return x * 2.0f;", "+return x * 3.0f;"]}, ["undone", "imported"])


def test_what_upstream_took_and_changed_is_skipped_and_its_revert_is_a_patch(fork):
    triple, half = fork.commit("Triple", "2.0f", "3.0f"), fork.commit("Half", "1.0f", "0.5f")
    fork.git("checkout", "-q", "main")
    fork.git("cherry-pick", "-x", triple, half)
    fork.merge()
    fork.commit("Name it", "3.0f", "THREE", on="main")
    fork.merge()
    fork.git("revert", "--no-edit", half)
    lines = {"revert-half": ["-return x + 0.5f;", "+return x + 1.0f;"]}
    assert fork.imported() == (lines, ["upstream", "upstream", "imported"])


def test_what_upstream_took_stays_skipped_if_a_merge_restores_it(fork):
    triple = fork.commit("Triple", "2.0f", "3.0f")
    fork.git("checkout", "-q", "main")
    fork.git("cherry-pick", "-x", triple)
    fork.commit("Name it", "3.0f", "THREE", on="main")
    fork.merge(SCALE.replace("2.0f", "3.0f"))
    assert fork.imported() == ({"unassigned": ["-return x * THREE;", "+return x * 3.0f;"]}, ["upstream"])


def test_any_message_makes_a_patch(fork):
    fork.git("checkout", "-q", "fork")
    messages = ["", "Upstream", "../unassigned", "Fix", "fix", "修正\r\n\r\n'''\x1b[0m\rone\r\ntwo\r\n"]
    for number, message in enumerate(messages):
        git(write_files(fork.folder, {f"{number}.c": "new\n"}), "add", ".")
        fork.git("commit", "-qm", message, "--allow-empty-message", "--cleanup=verbatim")
    assert [*fork.imported()[0]] == ["imported", "upstream-patch", "unassigned-patch", "fix", "fix-2", "修正"]
    assert load_registry(fork.work.registry).patches["修正"].body == "'''\x1b[0m\rone\ntwo\n"


def test_base_must_be_the_registrys_upstream_and_merged(fork):
    fork.commit("Triple", "2.0f", "3.0f")
    first = fork.git("rev-parse", "main")
    fork.commit("Words", "things", "floats", "README", on="main")
    assert f"fork has not merged main\n  hint: it last merged {first}" in fork.run(status=2).err
    err = fork.run(span="main~..fork", status=2).err
    assert "main~ is not the registry's upstream: they differ in 1 file\n    README: differs\n" in err
    assert f"--source git+clone@{first}" in err
    for span, cause in [("fork", "BASE..TIP"), ("main...fork", "BASE..TIP"), ("main..--all", "no commit")]:
        assert cause in fork.run(span=span, status=2).err
    assert "goes without FILE" in fork.run("x.diff", status=2).err
    assert "not a git repository" in fork.work("import", "--fork", "upstream", "a..b", status=2).err
    assert read_files(fork.work.registry).keys() == {"upstream.toml"}


def test_importing_again_takes_force_and_no_other_patch_may_stay(fork):
    fork.commit("Triple", "2.0f", "3.0f")
    fork.run()
    fork.commit("Louder", "3.0f", "4.0f")
    assert "already a patch triple" in fork.run(status=1).err
    fork.work.patch("words", edit("things", "floats", "README"))
    assert "the registry has words" in fork.run("--force", status=1).err
    (fork.work.registry / "words.toml").unlink()
    fork.run("--force")
    fork.work("apply")
    assert files_in(fork.work.tree) == files_in(fork.folder)


def test_a_subdir_a_submodule_and_a_bare_clone(fork):
    fork.commit("Triple", "2.0f", "3.0f")
    fork.commit("Words", "things", "floats", "README")
    fork.git("update-index", "--add", "--cacheinfo", f"160000,{fork.git('rev-parse', 'main')},src/module")
    fork.git("commit", "-qm", "Add a submodule")
    fork.git("clone", "-q", "--bare", ".", "../bare")
    fork.work.configure('[source]\ngit = "../../clone"\nrev = "main"\nsubdir = "src"\n')
    result = patchkit.open(fork.work.registry).import_(fork=(fork.work.root / "bare", "main..fork"))
    assert [(patch.name, patch.paths) for patch in result.patches] == [("triple", {"scale.c"})]
    assert [it.message for it in result.warnings] == [
        "left out the changes to 1 file outside src/",
        "left out the change to the submodule src/module",
    ]


def test_a_link_out_of_the_tree_is_refused_only_if_the_tip_has_it(fork):
    fork.commit("Triple", "2.0f", "3.0f")
    (fork.folder / "models").symlink_to("../models")
    commit_all(fork.folder, "Link")
    assert "'models', which is a symlink whose target leads outside" in fork.run(status=2).err
    (fork.folder / "models").unlink()
    commit_all(fork.folder, "Unlink")
    lines, outcomes = fork.imported()
    assert lines.keys() == {"triple"} and outcomes == ["imported", "undone", "redundant"]


def test_commits_that_build_on_what_a_merge_wrote_are_patches(fork):
    fork.commit("Words", "things", "floats", "README", on="main")
    write_files(fork.folder, {"notes": "one\ntwo\n"})
    fork.merge(SCALE.replace("2.0f", "2.5f"))
    fork.commit("Triple", "2.5f", "3.0f")
    fork.commit("Louder", "3.0f", "4.0f")
    fork.commit("Count", "two", "2", "notes")
    assert fork.imported() == (
        {
            "triple": ["-return x * 2.0f;", "+return x * 3.0f;"],
            "louder": ["-return x * 3.0f;", "+return x * 4.0f;"],
            "count": ["+one", "+2"],
        },
        ["imported"] * 3,
    )


def test_upstream_is_not_credited_with_mending_a_merge(fork):
    fork.commit("Words", "things", "floats", "README", on="main")
    fork.merge(SCALE.replace(DOUBLE, ""))
    mended = fork.commit("Restore the lost line", new=SCALE)
    fork.commit("More words", "floats", "numbers", "README", on="main")
    fork.merge()
    assert f"skipped {mended[:9]} Restore the lost line: the tree has its result without it" in fork.run().out


def test_upstream_is_not_credited_with_a_change_that_the_fork_made_twice(fork):
    fork.git("branch", "topic")
    fork.commit("Triple", "2.0f", "3.0f")
    fork.commit("Triple too", "2.0f", "3.0f", on="topic")
    fork.git("checkout", "-q", "fork")
    fork.git("merge", "-q", "--no-edit", "topic")
    assert fork.imported()[1] == ["imported", "redundant"]


def test_a_commit_that_differs_from_upstreams_only_in_blanks_is_a_patch(fork):
    fork.commit("Tab", "    return x * 2", "\treturn x * 2")
    fork.commit("Two blanks", "    return x * 2", "  return x * 2", on="main")
    fork.merge(SCALE.replace("    return x * 2", "\treturn x * 2"))
    assert fork.imported()[1] == ["imported"]


def test_lfs_pointers_are_named(fork):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
    fork.commit("Add a model", new=pointer, path="tiny.bin")
    assert "Git LFS pointers, not content, for 1 file\n    tiny.bin\n" in fork.run().err
    write_files(fork.work.upstream, {"tiny.bin": "the model"})
    fork.work.configure('[source]\npath = "../../upstream"\n')
    refused = fork.work("import", "--fork", "clone", "fork..fork", status=2)
    assert "tiny.bin: differs, and BASE has a Git LFS pointer" in refused.err


def test_an_object_that_the_clone_lacks_is_named_by_its_file(fork):
    fork.commit("Triple", "2.0f", "3.0f")
    id = fork.git("rev-parse", "fork:src/scale.c")
    fork.commit("Louder", "3.0f", "4.0f")
    (fork.folder / ".git/objects" / id[:2] / id[2:]).unlink()
    assert f"lacks the object {id}\n    it is a version of src/scale.c" in fork.run(status=3).err
