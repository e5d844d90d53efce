"""`bump`, `resolve` and the `capture` that follows, as a user meets them."""

import json
import os
import shutil
import tarfile
from pathlib import Path

import pytest
import tomlkit
from carry.releasing import CLASHING, MARKED, release, toml
from support import SCALE, UPSTREAM, Workspace, commit_all, edit, git, read_files, write_files


@pytest.fixture
def parked(work):
    path = work.registry / "triple.toml"
    path.write_text(
        "# About the patch.\n" + path.read_text().replace("[[hunk]]", "# About the hunk.\n[[hunk]]")
    )
    work.patch("atop", edit("3.0f;", "3.0f; // thrice"), requires=["triple"])
    work("bump", "--to", release(work, CLASHING), "--park", status=1)
    return work


def test_the_pin_and_the_tree_move_and_kept_patches_stay_byte_for_byte(work):
    work("apply")
    before = read_files(work.registry)
    work("bump", "--to", release(work, "// new\n" + SCALE))
    assert {name for name, file in read_files(work.registry).items() if file != before[name]} == {
        "upstream.toml"
    }
    assert work.read().startswith("// new\n")
    work("check", "--applied")


def test_one_report_for_the_registry_and_nothing_written(work):
    work.patch("atop", edit("float scale(float x) {", "inline float scale(float x) {"), requires=["triple"])
    work.patch("readme", edit("things", "floats", "README"))
    new = release(work, CLASHING, README="Scales floats.\n")
    (new / "src/scale.h").rename(new / "scale.h")
    work("apply")
    before = read_files(work.root, skip=())
    done = work("bump", "--to", "new", status=1)
    assert done.out == (
        "4 patches: 1 in conflict, 1 waiting, 1 merged, 1 carried\n"
        "  triple  scale.c:4  upstream changed or removed these lines\n"
        "\n"
        "patch    outcome           hunks\n"
        "half     carried           1 kept, 1 moved\n"
        "readme   merged            1 merged\n"
        "triple   conflict          1 conflict\n"
        "atop     waits for triple  1 kept\n"
        "\n"
        "moved: half: src/scale.h:2 is at scale.h:2\n"
        "\n"
        "conflict: triple: src/scale.c:4: upstream changed or removed these lines\n"
        "  old upstream:\n"
        "       4 |     return x * 2.0f;\n"
        "  new upstream, src/scale.c:\n"
        "       2 :\n"
        "       3 : float scale(float x) {\n"
        "       4 |     return x * TWO;\n"
        "       5 : }\n"
        "       6 :\n"
        "  ours:\n"
        "         |     return x * 3.0f;\n"
        "\n"
        "5 hunks from upstream to new: 2 kept, 1 moved, 1 merged, 1 conflict\n"
        "Nothing was written. --park sets 2 patches aside and moves the rest.\n"
    )
    assert done.err.startswith("patches/lib/triple.toml:3: error: triple: conflict in src/scale.c:4")
    assert read_files(work.root, skip=()) == before


@pytest.mark.parametrize(("scale", "status"), [("// new\n" + SCALE, 0), (CLASHING, 1)])
def test_a_dry_run_reports_what_a_real_one_does(work, scale, status):
    args = "bump", "--to", release(work, scale), "--park", "--json"
    before = read_files(work.root, skip=())
    dry = work(*args, "--dry-run", status=status).json
    assert read_files(work.root, skip=()) == before
    real = work(*args, status=status).json
    assert (dry["written"], real["written"], dry["ok"]) == (False, True, not status)
    assert dry["hunks"] == real["hunks"]
    assert [it["new"] for hunk in dry["hunks"] for it in hunk["conflicts"]] == [
        "    return x * TWO;\n"
    ] * status


def test_a_merged_patch_keeps_its_cases_and_those_on_top_of_it(work):
    work.patch("triple", edit("* 2.0f", "* 3.0f"), cases=["scale"])
    work.patch("atop", edit("3.0f;", "3.0f; // thrice"), requires=["triple"])
    work("bump", "--to", release(work, SCALE.replace("2.0f", "3.0f")))
    assert toml(work, "triple") == {"subject": "lib: triple", "status": "merged", "cases": ["scale"]}
    work("apply")
    assert "3.0f; // thrice" in work.read()


def test_a_hand_edit_stops_a_bump(work):
    work("apply")
    work.replace("things", "mine", "README")
    before = read_files(work.root, skip=())
    new = release(work, README="Other.\n")
    assert "patchkit capture" in work("bump", "--to", new, status=1).err
    shutil.rmtree(new)
    assert read_files(work.root, skip=()) == before
    work("bump", "--to", release(work, README="Other.\n"), "--force")
    assert work.read("README") == "Other.\n"


def test_the_subdir_carries_over(work):
    def archive(name, folder, inside):
        with tarfile.open(work.root / name, "w:gz") as tar:
            tar.add(folder, inside)
        return name

    work("bump", "--to", archive("1.tgz", work.upstream, "pkg-1/lib"), "--subdir", "lib")
    work("bump", "--to", archive("2.tgz", release(work, CLASHING), "pkg-2/lib"), "--park", status=1)
    assert toml(work, "upstream")["source"]["subdir"] == "lib"
    elsewhere = archive("3.tgz", work.upstream, "pkg-3/vendor/lib")
    assert "--subdir" in work("bump", "--to", elsewhere, status=2).err
    work("bump", "--to", "new")
    assert toml(work, "upstream")["source"] == {"path": "../../new"}
    (work.root / "1.tgz").unlink()  # the cache has it
    work("resolve", "triple")
    assert MARKED in work.read()


@pytest.mark.parametrize("form", ["folder", "archive", "url", "git"])
def test_every_form_of_source_can_be_left_and_resolved_from(work, form):
    def spec(folder):
        if form == "git":
            commit_all(folder)
            return f"git+{folder.name}@main"
        if form == "folder":
            return folder.name
        archive = Path(shutil.make_archive(folder, "zip", folder))
        return archive.as_uri() if form == "url" else archive.name

    work("apply")
    work("bump", "--to", spec(release(work, "// first\n" + SCALE, "first")))
    work("bump", "--to", spec(release(work, CLASHING, "second")), "--park", status=1)
    assert "main" not in toml(work, "upstream")["source"].values()
    shutil.rmtree(os.environ["PATCHKIT_CACHE"])  # as on a colleague's machine
    work("resolve", "triple")
    work.replace(MARKED, "    return x * THREE;\n")
    work("capture", "triple")
    work("check", "--applied")


def test_an_empty_folder_is_no_upstream(work):
    (work.root / "hollow").mkdir()
    assert "has no files" in work("bump", "--to", "hollow", "--park", status=2).err


def test_a_dry_run_also_finds_a_hand_edit(work):
    work("apply")
    work.replace("things", "mine", "README")
    assert "edited by hand" in work("bump", "--to", release(work), "--dry-run", status=1).err


def test_unassigned_hunks_are_parked_and_resolved_like_any(empty):
    write_files(empty.registry, {"unassigned.toml": tomlkit.dumps({"hunk": [edit("* 2.0f", "* 3.0f")]})})
    empty("bump", "--to", release(empty, CLASHING), "--park", status=1)
    empty("resolve", "unassigned")
    empty.replace(MARKED.replace("triple", "unassigned"), "    return 3;\n")
    empty("capture", "unassigned")
    assert toml(empty, "unassigned") == {"hunk": [edit("    return x * TWO;\n", "    return 3;\n")]}


def test_a_half_merged_patch_with_a_conflict_comes_back_without_its_merged_half(empty):
    empty.patch("triple", edit("* 2.0f", "* 3.0f"), edit("+ 1.0f", "+ 0.5f"), edit("things", "it", "README"))
    empty("bump", "--to", release(empty, CLASHING.replace("1.0f", "0.5f")), "--park", status=1)
    assert "1 kept, 1 merged, 1 conflict" in empty("resolve", "triple", "--accept").out
    empty.replace(MARKED, "    return 3;\n")
    empty("capture", "triple")
    assert sorted(it["replace"] for it in toml(empty, "triple")["hunk"]) == [
        "    return 3;\n",
        "Scales it.\n",
    ]


def test_a_parked_patch_follows_its_lines_across_a_second_bump(parked):
    newer = release(parked, name="newer", **{"src/ops.c": CLASHING})
    (newer / "src/scale.c").unlink()
    parked("bump", "--to", newer)
    parked("resolve", "triple")
    assert MARKED in parked.read("src/ops.c")


def test_without_its_base_a_patch_is_shown_at_the_likeliest_line(parked):
    parked.patch("x", edit("x * 2.0f", "x * 3.0f"), parked={"reason": "conflict", "base": "../../gone"})
    assert "not to be had" in parked("resolve", "x").err
    assert "<<<<<<< new upstream\n    return x * TWO;\n|||||||" in parked.read()


class TestTheNewFilesOfAResolution:
    @pytest.fixture
    def adding(self, empty):
        write_files(empty.registry, {"files/new.c": "ours\n"})
        empty.patch("triple", edit("* 2.0f", "* 3.0f"), {"file": "new.c", "content": "files/new.c"})
        empty("bump", "--to", release(empty, CLASHING), "--park", status=1)
        empty("apply")
        return empty

    def test_go_when_it_is_discarded(self, adding):
        adding("resolve", "triple")
        adding("apply", "--force")
        assert read_files(adding.tree) == read_files(adding.root / "new")

    def test_never_overwrite_a_persons(self, adding):
        write_files(adding.tree, {"new.c": "mine\n"})
        assert "in the way" in adding("resolve", "triple", status=1).err
        assert (adding.read("new.c"), adding.read()) == ("mine\n", CLASHING)


def test_resolve_and_capture_finish_a_conflict_and_what_waited_for_it(parked):
    assert toml(parked, "atop")["parked"]["base"] == "../../upstream"
    assert "resolve triple" in parked("resolve", "atop", status=1).err
    assert "markers from tree/src/scale.c:4" in parked("resolve", "triple").out
    parked.replace(MARKED, "    return x * TWO / 2 * 3.0f;\n")
    parked("capture", "triple")
    text = (parked.registry / "triple.toml").read_text()
    assert "parked" not in text
    assert "# About the patch." in text
    assert "# About the hunk." in text
    parked("resolve", "atop", "--accept")
    parked("capture", "atop")
    assert toml(parked, "atop")["requires"] == ["triple"]
    assert parked("check", "--applied").out == "4/4 hunks assigned to 3 patches\n"
    assert "return x * TWO / 2 * 3.0f; // thrice" in parked.read()


@pytest.mark.parametrize("left", MARKED.splitlines(keepends=True)[::2])
def test_a_leftover_marker_is_refused(parked, left):
    parked("resolve", "triple")
    parked.replace(MARKED, "    return 3;\n" + left)
    before = read_files(parked.registry)
    assert "tree/src/scale.c:5: error: a conflict marker" in parked("capture", "triple", status=1).err
    assert read_files(parked.registry) == before


def test_nothing_else_takes_or_overwrites_a_resolution(parked):
    parked("resolve", "triple")
    parked.replace(MARKED, "    return 3;\n")
    for args in (["capture", "half"], ["resolve", "triple"], ["apply"], ["bump", "--to", "upstream"]):
        parked(*args, status=1)
        assert "return 3;" in parked.read()


def test_a_bump_names_the_resolution_in_its_way(parked):
    parked("resolve", "triple")
    assert "`patchkit capture triple` finishes it" in parked("bump", "--to", "upstream", status=1).err


@pytest.mark.parametrize("options", [[], ["--merged"]])
def test_a_dry_run_of_resolve(parked, options):
    parked("apply")
    before = read_files(parked.root, skip=())
    planned = parked("resolve", "triple", *options, "--dry-run").out
    assert read_files(parked.root, skip=()) == before
    assert planned == parked("resolve", "triple", *options).out + "Dry run: nothing was written.\n"


def test_a_change_that_only_another_patch_makes_is_not_called_merged(parked):
    parked.patch("other", edit("TWO", "3.0f"))
    assert "another patch makes this change" in parked("resolve", "triple", status=1).err
    assert "parked" in toml(parked, "triple")


def test_merged_unassigned_hunks_leave_no_file(empty):
    empty("capture", "unassigned", "--run", "sed -i s/2.0f/3.0f/ src/scale.c")
    empty("bump", "--to", release(empty, CLASHING), "--park", status=1)
    empty("resolve", "unassigned", "--merged")
    assert not (empty.registry / "unassigned.toml").exists()


def test_conflicts_over_the_same_lines_share_their_markers(tmp_path):
    old = "void f() {\n    prepare(style);\n    if (use_privsep)\n        inform(style);\n    banner();\n}\n"
    work = Workspace(tmp_path, {"src/scale.c": old})
    work.patch(
        "role", edit("prepare(style);\n", "prepare(style);\n    set(role);\n"), edit("m(style", "m(role")
    )
    write_files(tmp_path, {"new/src/scale.c": old.replace("    if (use_privsep)\n    ", "")})
    work("bump", "--to", "new", "--park", status=1)
    work("resolve", "role")
    assert work.read().splitlines()[2:-2] == [
        "<<<<<<< new upstream",
        "    inform(style);",
        "||||||| old upstream",
        "    if (use_privsep)",
        "        inform(style);",
        "=======",
        "    set(role);",
        "    if (use_privsep)",
        "        inform(role);",
        ">>>>>>> role",
    ]


def test_a_removed_file_is_named_as_the_cause(work):
    (release(work) / "src/scale.h").unlink()
    assert "upstream removed this file" in work("bump", "--to", "new", status=1).err


def test_a_folder_that_was_updated_in_place_is_pointed_out(work):
    release(work, CLASHING, name="upstream")
    assert "name the old version with --from" in work("bump", "--to", "upstream", status=1).err


def test_a_discarded_resolution_leaves_the_patch_parked(parked):
    parked("resolve", "triple")
    parked("apply", "--force")
    parked.replace("things", "stuff", "README")
    assert "patchkit resolve triple" in parked("capture", "triple", status=2).err


def test_taking_upstreams_side_everywhere(parked):
    parked("resolve", "triple")
    parked.replace(MARKED, "    return x * TWO;\n")
    assert "--merged" in parked("capture", "triple", status=1).err
    parked("resolve", "triple", "--merged")
    assert toml(parked, "triple") == {"subject": "lib: triple", "status": "merged"}
    parked("resolve", "atop")  # its anchor was in text that nothing makes any more
    assert "3.0f; // thrice\n>>>>>>> atop" in parked.read()


def test_a_later_bump_leaves_a_parked_patch_on_its_base(parked):
    before = (parked.registry / "triple.toml").read_bytes()
    done = parked("bump", "--to", release(parked, SCALE.replace("2.0f", "3.0f"), "newer"))
    assert "triple   still parked" in done.out
    assert (parked.registry / "triple.toml").read_bytes() == before
    assert "now merged" in parked("resolve", "triple").out


def test_markers_take_the_files_line_endings(work):
    work("bump", "--to", release(work, CLASHING.replace("\n", "\r\n")), "--park", status=1)
    work("resolve", "triple")
    work.replace(MARKED.replace("\n", "\r\n"), "    return x * THREE;\r\n")
    work("capture", "triple")
    assert toml(work, "triple")["hunk"] == [edit("    return x * TWO;\n", "    return x * THREE;\n")]


@pytest.mark.parametrize("ours", ["ours", r"binary\0"])
def test_a_whole_file_in_conflict_stays_executable(empty, ours):
    empty("capture", "tool", "-m", "tool", "--run", f"printf '{ours}' > tool; chmod +x tool")
    empty("bump", "--to", release(empty, SCALE, tool="theirs\n"), "--park", status=1)
    empty("resolve", "tool")
    write_files(empty.tree, {"tool": "both\n"})
    empty("capture", "tool")
    empty("apply", "--into", "copy")
    assert read_files(empty.root / "copy")["tool"] == (b"both\n", True)
    assert read_files(empty.root / "copy") == read_files(empty.tree)


def test_resolving_whole_files(empty):
    write_files(empty.registry, {"files/new.c": "ours\n", "files/out.o": "ignored by git\n"})
    hunks = [{"file": name, "content": f"files/{name}"} for name in ("new.c", "out.o")]
    empty.patch("add", *hunks, {"file": "README", "rename": "README.md"}, edit("things", "it", "README"))
    empty("bump", "--to", release(empty, **{"new.c": "theirs\n", "README": "Other.\n"}), "--park", status=1)
    empty("resolve", "add")
    assert (
        empty.read("new.c")
        == "<<<<<<< new upstream\ntheirs\n||||||| old upstream\n=======\nours\n>>>>>>> add\n"
    )
    assert "Scales it.\n>>>>>>> add" in empty.read("README.md")
    write_files(empty.tree, {"new.c": "theirs\nours\n", "README.md": "Other.\n"})
    empty("capture", "add")
    empty("apply", "--into", "out")
    assert read_files(empty.root / "out") == read_files(empty.tree)
    assert {"out.o", "README.md"} <= read_files(empty.tree).keys()


class TestATreeThatIsItsOwnUpstream:
    @pytest.fixture
    def own(self, tmp_path):
        work = Workspace(tmp_path, config="")
        work.old = commit_all(write_files(work.tree, UPSTREAM))
        work.new = commit_all(write_files(work.tree, {"src/scale.c": CLASHING.replace("    ", "\t")}))
        git(work.tree, "checkout", "-q", work.old)
        work.patch("triple", edit("* 2.0f", "* 3.0f"))
        work.patch("half", edit("    return x + 1.0f", "    return x + 0.5f"))
        return work

    def finishes(self, own):
        assert "source" not in toml(own, "upstream")
        own("apply", "--adopt")
        assert "\treturn x + 0.5f" in own.read()
        own("resolve", "triple")
        own.replace(MARKED.replace("    return x * TWO", "\treturn x * TWO"), "\treturn 3;\n")
        own("capture", "triple")
        own("check", "--applied")

    def test_bump_and_then_move_it(self, own):
        own("apply")
        assert "patchkit revert" in own("bump", "--to", f"git+tree@{own.new}", "--park", status=1).out
        own("revert")
        git(own.tree, "checkout", "-q", own.new)
        self.finishes(own)

    def test_move_it_and_then_bump(self, own):
        git(own.tree, "checkout", "-q", own.new)
        done = own("bump", "--from", f"git+tree@{own.old}", "--to", "tree", "--park", status=1)
        assert "Next: `patchkit apply --adopt`" in done.out
        self.finishes(own)

    def test_nothing_is_resolved_before_it_has_moved(self, own):
        own("bump", "--to", f"git+tree@{own.new}", "--park", status=1)
        assert "move the tree to the new upstream first" in own("resolve", "triple", status=1).err
        (own.registry / "half.toml").unlink()
        assert "1 kept" in own("resolve", "triple", "--force").out

    def test_a_hand_edit_stops_the_bump(self, own):
        own("apply")
        own.replace("Scales", "Weighs", "README")
        assert "edited by hand" in own("bump", "--to", f"git+tree@{own.new}", "--park", status=1).err
        assert "parked" not in toml(own, "triple")

    def test_the_base_is_not_a_commit_of_the_patched_tree(self, own):
        own("apply")
        commit_all(own.tree, "patched")
        own("bump", "--to", f"git+tree@{own.new}", "--park", status=1)
        assert toml(own, "triple")["parked"]["base"].endswith(own.old)


def test_insertions_that_meet_get_after_in_their_file(work):
    work.patch("zero", edit("float scale(float x) {\n", "float scale(float x) {\n    first();\n"))
    work.patch("atop", edit("2.0f;\n", "2.0f;\n    second();\n"))
    work.patch("triple", edit("    return x * 2.0f;\n", ""))
    work("apply")
    before = work.read()
    work("bump", "--to", release(work, SCALE.replace("    return x * 2.0f;\n", "")))
    assert (work.read(), toml(work, "atop")["after"]) == (before, ["zero"])
    work("check", "--applied", "--strict")


def test_a_resolution_that_an_older_patchkit_began_is_finished(parked):
    parked("resolve", "triple")
    state = json.loads(parked.read(".patchkit/state.json"))
    state["patches"]["triple"] = "\n".join(["being resolved in", *state.pop("resolving")["triple"]])
    write_files(parked.tree, {".patchkit/state.json": json.dumps(state), "src/scale.c": SCALE})
    assert "no longer parked" in parked("capture", "triple").out
