"""No command adds a line a second time, or trusts an upstream that changed under the patches."""

import shutil

import pytest
from support import Workspace, commit_all, write_files

OLD = "void f() {\n    a();\n    b();\n    longer_name();\n}\n"
FREE = "    free(p);\n"
FREED = OLD.replace("b();\n", "b();\n" + FREE)


def patched(root, text, source='path = "../../upstream"'):
    work = Workspace(root, {"a.c": OLD}, f"[source]\n{source}\n")
    work("apply")
    write_files(root / "tree", {"a.c": text})
    work("capture", "fix", "-m", "Fix")
    return work


def test_apply_and_check_stop_at_an_insertion_that_upstream_has(tmp_path):
    work = patched(tmp_path, FREED)
    write_files(tmp_path / "upstream", {"a.c": FREED})
    for command in (["apply"], ["check", "--applied"]):
        assert "already has what fix adds there" in work(*command, status=1).err
    assert (tmp_path / "tree/a.c").read_text() == FREED


@pytest.mark.parametrize("line", ["    a();\n", "    b();\n", "    longer_name();\n"])
def test_a_patch_may_repeat_its_neighbour(tmp_path, line):
    work = patched(tmp_path, OLD.replace(line, 2 * line))
    shutil.rmtree(tmp_path / "tree")
    work("apply")
    assert (tmp_path / "tree/a.c").read_text() == OLD.replace(line, 2 * line)


def test_a_pin_that_was_edited(tmp_path):
    commits = []
    for text in (FREED, OLD):
        write_files(tmp_path / "upstream", {"a.c": text})
        commits.append(commit_all(tmp_path / "upstream"))
    work = patched(tmp_path, FREED, f'git = "{tmp_path}/upstream"\nrev = "{commits[1]}"')
    [config] = tmp_path.glob("patches/*/upstream.toml")
    config.write_text(config.read_text().replace(commits[1], commits[0]))
    work("apply", status=1)
    assert work.read("a.c") == FREED
    shutil.rmtree(tmp_path / "tree")  # as in a fresh checkout
    work("apply", status=1)


def test_a_bump_to_a_folder_that_was_updated_in_place_proves_nothing(tmp_path):
    work = patched(tmp_path, FREED)
    write_files(tmp_path / "upstream", {"a.c": OLD.replace("f()", "g()")})
    assert work("bump", "--to", "upstream", "--json", status=1).json["totals"]["review"] == 1
    work("bump", "--to", "upstream", "--accept", "fix")


@pytest.mark.parametrize(("second", "status"), [(["free(p);", "p = 0;"], 1), (["other();"], 0)])
def test_importing_two_diffs_that_insert_at_one_point(tmp_path, second, status):
    work = patched(tmp_path, "// top\n" + OLD)
    for name, lines in (("v1", ["free(p);"]), ("v2", second)):
        added = "".join(f"+    {it}\n" for it in lines)
        hunk = f"@@ -3,2 +3,{2 + len(lines)} @@\n     b();\n{added}     longer_name();\n"
        write_files(tmp_path, {f"{name}.patch": "--- a/a.c\n+++ b/a.c\n" + hunk})
    done = work("import", "v1.patch", "v2.patch", status=status)
    assert ("add the same line there" in done.err) == bool(status)
