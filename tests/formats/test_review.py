"""import --branch"""

import pytest
from killing import stopped_at_each_write
from support import SCALE, UPSTREAM, commit_all, edit, git, read_files, write_files

pytestmark = pytest.mark.thorough

SOURCE = '[source]\npath = "../../upstream"\n'


@pytest.fixture
def clone(tmp_path):
    commit_all(write_files(tmp_path / "clone", UPSTREAM))
    return tmp_path / "clone"


def change(clone, branch, old, new, *options, path="src/scale.c"):
    git(clone, "switch", "-q", branch)
    text = (clone / path).read_text()
    assert old in text
    (clone / path).write_text(text.replace(old, new))
    git(clone, "commit", "-qa", *(options or ["-m", "review"]))
    git(clone, "switch", "-q", "main")


def take_back(work, *options, name="triple", status=0):
    return work("import", "--branch", "clone", name, *options, status=status)


def assert_split_keeps(work, clone, branch="triple"):
    reviewed = git(clone, "rev-parse", f"{branch}^{{tree}}")
    work("split", "clone")
    assert git(clone, "rev-parse", f"{branch}^{{tree}}") == reviewed
    assert git(clone, "rev-list", "--count", f"main..{branch}") == "1"


def applied(work, path="src/scale.c"):
    work("apply")
    return work.read(path)


def test_a_review_goes_into_the_patch_and_split_accepts_the_branch(work, clone):
    work("split", "clone")
    change(clone, "triple", "3.0f", "4.0f")
    git(clone, "switch", "-q", "triple")
    git(clone, "mv", "README", "README.md")
    commit_all(write_files(clone, {"src/four.h": "#define FOUR 4\n"}), "more")
    before = read_files(work.root, skip=())
    take_back(work, "--dry-run")
    assert read_files(work.root, skip=()) == before
    assert (
        take_back(work).out
        == "triple: 2 hunks added; 1 hunk amended\n  renames README to README.md\n  creates src/four.h\n"
    )
    assert take_back(work).out == "no patch changed\n"
    assert applied(work) == SCALE.replace("2.0f", "4.0f").replace("1.0f", "0.5f")
    git(clone, "switch", "-q", "main")
    assert_split_keeps(work, clone)


def test_the_marker_stays_and_paths_are_mapped_back(empty, tmp_path):
    clone = write_files(
        tmp_path / "clone", {path.replace("src/", "lib/"): text for path, text in UPSTREAM.items()}
    )
    commit_all(clone)
    empty.configure(f'marker = "app: "\n{SOURCE}[split]\nprefix = "pr/"\nmap = {{ "src/" = "lib/" }}\n')
    empty.patch("triple", edit("    return x * 2.0f;", "    // app: three\n    return x * 3.0f;"))
    empty("split", "clone")
    change(clone, "pr/triple", "3.0f", "3.5f", path="lib/scale.c")
    take_back(empty, name="pr/triple")
    assert "    // app: three\n    return x * 3.5f;\n" in applied(empty)
    assert_split_keeps(empty, clone, "pr/triple")


@pytest.mark.parametrize("how", ["added", "amended", "reworded", "rebased", "merged", "another machine"])
def test_upstreams_own_commits_stay_out(work, clone, how):
    change(clone, "main", "Scales", "Weighs", path="README")
    work("split", "clone")
    options = {"amended": ["--amend", "--no-edit"], "reworded": ["--amend", "-m", "other words"]}
    change(clone, "triple", "3.0f", "4.0f", *options.get(how, []))
    if how in ("rebased", "merged"):
        change(clone, "main", '"scale.h"', "<scale.h>")
        git(clone, "switch", "-q", "triple")
        git(clone, *(["rebase", "-q"] if how == "rebased" else ["merge", "-q", "--no-edit"]), "main")
        git(clone, "switch", "-q", "main")
    if how == "another machine":
        git(clone, "update-ref", "-d", "refs/patchkit/triple")
    assert take_back(work).out == f"triple: 1 hunk amended{'; reworded' * (how == 'reworded')}\n"
    assert applied(work) == SCALE.replace("2.0f", "4.0f").replace("1.0f", "0.5f")
    assert_split_keeps(work, clone)


def test_a_merge_of_another_reviewers_work_is_taken(work, clone):
    work("split", "clone")
    git(clone, "branch", "theirs", "triple")
    change(clone, "theirs", "Scales", "Weighs", path="README")
    change(clone, "triple", "3.0f", "4.0f")
    git(clone, "switch", "-q", "triple")
    git(clone, "merge", "-q", "--no-edit", "theirs")
    git(clone, "switch", "-q", "main")
    take_back(work)
    assert_split_keeps(work, clone)


def test_what_the_registry_gained_since_is_kept(work, clone):
    work("split", "clone")
    change(clone, "triple", "3.0f", "4.0f")
    work.patch("triple", edit("* 2.0f", "* 3.0f"), edit('"scale.h"', "<scale.h>"))
    take_back(work)
    assert "<scale.h>" in applied(work) and "4.0f" in work.read()


@pytest.mark.parametrize("has_record", [True, False])
def test_two_versions_of_one_line_need_force(work, clone, has_record):
    work("split", "clone")
    change(clone, "triple", "3.0f", "4.0f")
    work.patch("triple", edit("* 2.0f", "* 5.0f"), edit("Scales", "Weighs", "README"))
    if not has_record:
        git(clone, "update-ref", "-d", "refs/patchkit/triple")
    assert "--force" in take_back(work, status=1).err
    work("split", "clone", status=1)
    take_back(work, "--force")
    assert_split_keeps(work, clone)


def test_a_stacked_branch_gives_only_its_own_changes(work, clone):
    work.patch("note", edit("3.0f;\n", "3.0f; // three\n"), requires=["triple", "half"])
    work("split", "clone")
    change(clone, "note", "// three", "// 3")
    assert take_back(work, name="note").out == "note: 1 hunk amended\n"
    assert "x * 3.0f; // 3\n" in applied(work)


@pytest.mark.parametrize("line", ["3.0f", "1.0f"], ids=["of a patch on top", "of another patch"])
def test_a_review_of_somebody_elses_line_is_a_conflict(work, clone, line):
    work.patch("note", edit("3.0f;\n", "3.0f; // three\n"), requires=["triple"])
    work("split", "clone")
    change(clone, "triple", line, "9.0f")
    before = read_files(work.registry)
    assert "change the same line" in take_back(work, status=1).err
    assert read_files(work.registry) == before
    work("split", "clone", status=1)


def test_a_file_that_upstream_lacks_is_not_dropped(work, clone):
    commit_all(write_files(clone, {"tests.c": "old\n"}))
    work("split", "clone")
    change(clone, "triple", "old", "new", path="tests.c")
    assert "changes tests.c, which the registry's tree lacks" in take_back(work, status=1).err


@pytest.mark.parametrize(("name", "cause"), [("triple", "has no branch"), ("--all", "there is no patch")])
def test_a_wrong_name(work, clone, name, cause):
    assert cause in take_back(work, name=name, status=2).err


@pytest.mark.thorough
def test_a_killed_import_loses_no_review(work, clone):
    work("split", "clone")
    change(clone, "triple", "3.0f;\n", "3.0f;\n    // more\n")
    for _ in stopped_at_each_write(work.root, "import", "--branch", "clone", "triple"):
        take_back(work)
        assert_split_keeps(work, clone)


@pytest.mark.parametrize("has_record", [True, False])
def test_a_commit_put_below_the_patch_is_not_lost(work, clone, has_record):
    work("split", "clone")
    git(clone, "branch", "prepare")
    change(clone, "prepare", "Scales", "Weighs", "-m", "prepare", path="README")
    git(clone, "rebase", "-q", "prepare", "triple")
    git(clone, "branch", "-D", "prepare")
    for ref in (
        [] if has_record else git(clone, "for-each-ref", "--format=%(refname)", "refs/patchkit").split()
    ):
        git(clone, "update-ref", "-d", ref)
    assert "only triple has the commit 'prepare'" in take_back(work, status=1).err


def test_a_reworded_commit_rewords_the_patch(work, clone):
    work("split", "clone")
    change(clone, "triple", "3.0f", "4.0f", "--amend", "-m", "lib: by four", "-m", "Three was too few.")
    assert take_back(work).out == "triple: 1 hunk amended; reworded\n"
    assert_split_keeps(work, clone)
    assert git(clone, "log", "-1", "--format=%B", "triple") == "lib: by four\n\nThree was too few."


def test_a_control_character_in_a_new_subject_becomes_a_blank(work, clone):
    work("split", "clone")
    change(clone, "triple", "3.0f", "4.0f", "--amend", "-m", "lib: by\x1b four")
    take_back(work)
    assert work("status", "triple", "--json").json["patches"][0]["subject"] == "lib: by four"
    assert_split_keeps(work, clone)


def test_two_rewordings_are_refused(work, clone):
    work("split", "clone")
    change(clone, "triple", "3.0f", "4.0f", "--amend", "-m", "lib: by four")
    work.patch("triple", edit("* 2.0f", "* 3.0f"), body="The paper uses three.")
    assert "were reworded" in take_back(work, status=1).err


def test_a_committed_conflict_marker_is_refused(work, clone):
    work("split", "clone")
    change(clone, "triple", "float shift", "<<<<<<< HEAD\nfloat shift")
    assert "conflict marker" in take_back(work, status=1).err


@pytest.mark.parametrize("subject", ["lib: new words", "review"])
@pytest.mark.parametrize("options", [[], ["--force"]])
def test_a_second_review_after_the_patch_got_another_subject(work, clone, subject, options):
    work.patch(
        "triple", edit("* 2.0f", "* 3.0f"), edit("(float x);\nfloat", "(int x);\nfloat", "src/scale.h")
    )
    work("split", "clone")
    change(clone, "triple", "3.0f", "4.0f")
    take_back(work)
    path = work.registry / "triple.toml"
    path.write_text(path.read_text().replace("lib: triple", subject))
    change(clone, "main", "Scales", "Weighs", "-m", "upstream moves", path="README")
    git(clone, "rebase", "-q", "main", "triple")
    change(clone, "triple", "4.0f", "5.0f", "-m", "more")
    assert take_back(work, *options).out == "triple: 1 hunk amended\n"
    assert_split_keeps(work, clone)
    assert git(clone, "log", "-1", "--format=%s", "triple") == subject
    change(clone, "triple", "5.0f", "6.0f", "--amend", "--no-edit")
    take_back(work)
    assert "6.0f" in applied(work)
    assert "%first" not in git(clone, "for-each-ref", "refs/patchkit")
