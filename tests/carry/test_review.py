"""A proposal that cannot be proved, as a user meets it in `bump` and `resolve`."""

import pytest
from carry.releasing import CLASHING, GUARDED, LINE, MARKED, release, toml
from support import SCALE, Workspace, commit_all, edit, read_files, write_files

PROPOSED = GUARDED.replace("2.0f", "3.0f").replace("1.0f", "0.5f")


def test_it_stops_the_bump_and_is_shown_as_a_diff(work):
    work("apply")
    new = release(work, GUARDED)
    before = read_files(work.root, skip=())
    done = work("bump", "--to", new, status=1)
    assert done.out.startswith("2 patches: 1 to review, 1 carried\n")
    assert "\n  -        return x * 2.0f;\n  +        return x * 3.0f;\n" in done.out
    assert "--accept triple takes it" in done.err
    result = work("bump", "--to", new, "--json", status=1).json
    [hunk] = [it for it in result["hunks"] if it["review"]]
    assert (hunk["outcome"], hunk["note"]) == ("review", "is now under `if (x > 0)`")
    assert hunk["proposal"].startswith("--- a/src/scale.c\n+++ b/src/scale.c\n@@ -3,5 +3,5 @@\n")
    assert [it["kind"] for it in result["problems"]] == ["review"]
    assert read_files(work.root, skip=()) == before


@pytest.mark.parametrize("name", ["triple", "all"])
def test_accepting_it(work, name):
    work("apply")
    assert (
        "accepted: triple: src/scale.c:4"
        in work("bump", "--to", release(work, GUARDED), "--accept", name).out
    )
    assert work.read() == PROPOSED


@pytest.mark.parametrize(("name", "status"), [("half", 1), ("tripel", 2)])
def test_accepting_another_name(work, name, status):
    work("bump", "--to", release(work, GUARDED), "--accept", name, status=status)


def test_a_conflict_cannot_be_accepted(work):
    work("bump", "--to", release(work, SCALE.replace("2.0f", "TWO")), "--accept", "all", status=1)


class TestParked:
    @pytest.fixture(autouse=True)
    def parked(self, work):
        work("bump", "--to", release(work, GUARDED), "--park", status=1)

    def test_resolve_puts_markers_around_it(self, work):
        assert "review: src/scale.c:5: is now under" in work("resolve", "triple").out
        assert "=======\n        return x * 3.0f;\n>>>>>>> triple\n" in work.read()
        work("capture", "triple", status=1)

    def test_an_old_upstream_that_was_updated_in_place_proves_nothing(self, work):
        release(work, GUARDED, name="upstream")
        work("resolve", "triple")
        assert "<<<<<<<" in work.read()

    def test_resolve_accepts_it(self, work):
        work("resolve", "triple", "--accept")
        work("capture", "triple")
        assert (work.read(), "parked" in toml(work, "triple")) == (PROPOSED, False)


def test_a_count_stays_for_review_in_resolve_and_split(tmp_path):
    files = {"src/scale.c": "enum { A,\n B,\n C,\n};\n", "n.h": "#define N 3\n"}
    work = Workspace(tmp_path, files)
    work.patch("op", edit(" C,\n", " C,\n MINE,\n"))
    work.patch("count", edit("3", "4", "n.h"))
    commit_all(
        write_files(tmp_path / "new", {"src/scale.c": "enum { U, A,\n B,\n C,\n};\n", "n.h": "#define N 4\n"})
    )
    work("split", "new", "--only", "count", status=1)
    work("bump", "--to", "new", "--park", status=1)
    work("resolve", "count")
    assert "<<<<<<<" in work.read("n.h")


@pytest.mark.parametrize("resolved", ["    if (x)\n%s", "    if (x) {\n%s    }\n", "#if 0\n%s#endif\n"])
def test_an_anchor_alone_does_not_prove_a_hunk_under_a_new_if(empty, resolved):
    empty.patch("lower", edit("x * 2.0f", "x * 3.0f"))
    empty.patch(
        "upper", edit("    return x * 3.0f;\n", "    log(x);\n    return x * 3.0f;\n"), requires=["lower"]
    )
    empty("bump", "--to", release(empty, CLASHING), "--park", status=1)
    empty("resolve", "lower")
    empty.replace(MARKED.replace("triple", "lower"), resolved % "    return x * 3.0f;\n")
    empty("capture", "lower")
    empty("resolve", "upper")
    assert "<<<<<<<" in empty.read()


def test_an_old_upstream_that_was_updated_in_place_proves_nothing_for_a_patch_that_waited(empty):
    empty.patch("lower", edit("things", "floats", "README"))
    empty.patch("upper", edit("x * 2.0f", "x * 3.0f"), requires=["lower"])
    old = SCALE.replace(LINE, f"    if (x > 0) {{\n    {LINE}    }}\n")
    empty("bump", "--to", release(empty, README="Other.\n"), "--park", status=1)
    empty("resolve", "lower", "--merged")
    empty("bump", "--to", release(empty, old, name="newer", README="Other.\n"))
    release(empty, old, name="upstream", README="Other.\n")
    empty("resolve", "upper")
    assert "<<<<<<<" in empty.read()


def test_resolve_does_not_take_another_patchs_lines_for_upstreams(empty):
    empty.patch("first", edit(LINE, "    first();\n" + LINE), edit("things", "floats", "README"))
    empty.patch("second", edit(LINE, "    second();\n" + LINE), after=["first"])
    empty("apply")
    before = empty.read()
    empty("bump", "--to", release(empty, README="Other.\n"), "--park", status=1)
    empty("resolve", "first")
    assert empty.read() == before
