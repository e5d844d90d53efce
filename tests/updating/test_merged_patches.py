"""A patch that one bump found merged does not leave the tree unseen at a later one."""

import random

import pytest
from support import Workspace, commit_all, git, read_files, write_files
from updating.upstreams import FILES, LINES, Repository, line

pytestmark = pytest.mark.thorough

FIVE = "= 5;", "= FIVE;"
CHECK = "= 5;\n", "= 5;\nint check;\n"
DELETION = "int line5 = 5;\n", ""
CHANGES = pytest.mark.parametrize("change", [FIVE, CHECK, DELETION], ids=["edit", "insertion", "deletion"])


class Team:
    """It follows a clone by git, or by a copy of each version."""

    def __init__(self, root, kind="git", files=FILES):
        self.clone, self.root, self.kind = Repository(root / "clone", files), root, kind
        pin = (
            f'git = "../../clone"\nrev = "{self.clone.first}"' if kind == "git" else 'path = "../../upstream"'
        )
        self.work = Workspace(root, files, f"[source]\n{pin}\n")

    def to(self, commit):
        spec = f"git+clone@{commit}"
        if self.kind != "git" and not (self.root / (spec := f"v{commit}")).exists():
            git(self.clone.folder, "worktree", "add", "-q", "--detach", self.root / spec, commit)
            (self.root / spec / ".git").unlink()
        return "bump", "--to", spec

    def bump(self, commit, *options, status=0):
        return self.work(*self.to(commit), "--json", *options, status=status).json

    def merged(self, change):
        """Upstream takes our patch, and we bump to that commit."""
        self.work.patch("ours", {"file": "src/lines.c", "anchor": change[0], "replace": change[1]})
        fix = self.clone.change("fix", *change)
        assert self.bump(fix)["patches"][0]["outcome"] == "merged"
        return fix


@pytest.fixture(params=["git", "copies"])
def team(tmp_path, request):
    return Team(tmp_path, request.param)


@CHANGES
def test_a_branch_that_forked_earlier_stops_the_bump_until_it_is_accepted(team, change):
    team.merged(change)
    git(team.clone.folder, "switch", "-qc", "release", team.clone.first)
    release = team.clone.change("beside", "line6 ", "sixth ")
    before = read_files(team.work.registry)
    for options in ((), ("--park",)):
        assert [it["kind"] for it in team.bump(release, *options, status=1)["problems"]] == ["lost"]
    assert read_files(team.work.registry) == before
    assert team.bump(release, "--accept", "ours", "--report", "report.md")["lost"] == ["ours"]
    assert "not known to be in the new upstream" in (team.root / "report.md").read_text()
    assert not team.bump(team.clone.change("later", "line7 ", "seventh "))["lost"]


@CHANGES
def test_any_upstream_that_has_the_lines_is_fine(team, change):
    team.merged(change)
    team.bump(team.clone.change("beside", "line4 = 4;", "fourth = 4;"))
    git(team.clone.folder, "switch", "-qc", "release", team.clone.first)
    picked = team.clone.change("picked", *change)
    team.bump(picked)


@pytest.mark.parametrize("change", [FIVE, CHECK])
@pytest.mark.parametrize("source", ["git", "copies"])
def test_a_revert_is_seen_among_other_changes(tmp_path, source, change):
    team = Team(tmp_path, source)
    team.merged(change)
    team.clone.change("beside", "line6 ", "sixth ")
    team.clone.change("revert", *change[::-1])
    assert team.bump(team.clone.change("again", "line5 ", "fifth "), status=1)["lost"] == ["ours"]


def function(name, statement):
    return f"int {name}(int x) {{\n    begin_{name}();\n    {statement}\n    return y;\n}}\n"


@pytest.mark.parametrize(
    ("later", "is_lost"),
    [
        ({"f": "const long y = x;", "g": "long y = x + 1;"}, False),
        ({"h": "int y = x;", "g": "long y = x;", "f": "long y = x;"}, False),
        ({"f": "const int y = x;", "g": "long y = x;"}, True),
        ({"f": "int y = x;", "g": "long y = x;", "copy": "long y = x;"}, True),
        ({"f": "short y = x;", "g": "long y = x;"}, True),
        ({"g": "long y = x;"}, True),
    ],
)
def test_each_place_must_show_the_change(tmp_path, later, is_lost):
    old = function("f", "int y = x;") + function("g", "int y = x;")
    team = Team(tmp_path, "git", {"src/lines.c": old})
    team.merged((old, old.replace("int y", "long y")))
    commit = team.clone.write("later", {"src/lines.c": "".join(function(*it) for it in later.items())})
    assert team.bump(commit, status=int(is_lost))["lost"] == ["ours"] * is_lost


def test_a_revert_is_seen_after_a_bump_past_an_edit_of_the_line(team):
    team.merged(FIVE)
    team.bump(team.clone.change("edit", "int line5", "const int line5"))
    team.bump(team.clone.change("revert", *FIVE[::-1]), status=1)


def test_a_patch_stops_only_one_bump(team):
    team.merged(FIVE)
    rewrite = team.clone.change("rewrite", "FIVE", "FUNF")
    assert "accepted: the new upstream may lack ours" in team.work(*team.to(rewrite), "--accept", "all").out
    team.bump(team.clone.change("rewrite", "FUNF", "CINQ"))


@pytest.mark.parametrize(
    ("change", "later"),
    [
        (("int line5 = 5;\nint line6 = 6;\n", "int line6 = 6;\nint line5 = 5;\n"), None),
        (CHECK, ("int check;", "int other;")),
        (CHECK, ("int check;", "// int check;")),
        (CHECK, ("int check;", "#if 0\nint check;\n#endif")),
        (("= 5;\n", "= 5;\nint a;\nint b;\nint c;\n"), ("int b;\n", "")),
    ],
)
def test_no_part_of_a_change_may_go(tmp_path, change, later):
    team = Team(tmp_path)
    team.merged(change)
    team.bump(team.clone.change("later", *(later or change[::-1])), status=1)


def test_the_merged_part_of_a_patch_outlives_the_move_of_its_other_hunks(tmp_path):
    team = Team(tmp_path)
    team.work.patch("ours", line(5, "FIVE"), line(20, "TWENTY"))
    team.bump(team.clone.change("part", *FIVE), "--accept", "ours")
    team.work("assign", "ours", "--to", "other", "-m", "other")
    assert team.bump(team.clone.first, status=1)["lost"] == ["ours"]


@pytest.mark.parametrize("status", ["backport", "pending"])
def test_a_patch_in_conflict_is_not_retired_in_silence_after_an_edit_and_a_revert(tmp_path, status):
    team = Team(tmp_path)
    team.work("backport", "--history", "clone", team.clone.change("fix", *FIVE))
    path = team.work.registry / "fix.toml"
    path.write_text(path.read_text().replace('"backport"', f'"{status}"'))
    team.clone.change("edit", "int line5", "const int line5")
    done = team.bump(team.clone.change("revert", *FIVE[::-1]), status=int(status == "pending"))
    assert done["reverted"] == ["fix"] * (status == "backport")


def test_our_addition_to_a_backport_is_not_upstreams_to_revert(tmp_path):
    team = Team(tmp_path)
    team.work("backport", "--history", "clone", team.clone.change("fix", *FIVE))
    team.work("apply")
    team.work.replace("= 20;", "= TWENTY;", "src/lines.c")
    team.work("capture", "fix")
    team.bump(team.clone.change("more", "= 20;", "= TWENTY;"))
    team.bump(team.clone.change("revert", "= TWENTY;", "= 20;"), status=1)


def test_indentation_counts_outside_c(tmp_path):
    team = Team(tmp_path, "git", {"a.py": "for x in xs:\n    use(x)\n    close()\n"})
    team.work.patch("ours", {"file": "a.py", "anchor": "    close()", "replace": "close()"})
    team.bump(team.clone.change("fix", "    close()", "close()", "a.py"))
    team.bump(team.clone.change("revert", "close()", "    close()", "a.py"), status=1)


@pytest.mark.parametrize("is_whole_file", [True, False])
def test_the_lines_are_followed_to_another_file(team, is_whole_file):
    team.merged(FIVE)
    lines = LINES.replace(*FIVE).splitlines(keepends=True)
    (team.clone.folder / "src/lines.c").unlink()
    parts = {"src/new.c": lines} if is_whole_file else {"src/new.c": lines[:9], "src/lines.c": lines[9:]}
    team.bump(team.clone.write("move", {path: "".join(it) for path, it in parts.items()}))
    team.bump(team.clone.change("revert", *FIVE[::-1], "src/new.c"), status=1)


@pytest.mark.parametrize("kind", ["new", "binary", "deleted", "renamed", "executable"])
def test_a_change_to_a_whole_file_is_kept_track_of(tmp_path, kind):
    team = Team(tmp_path, "copies", FILES | {"a.bin": b"\0old"})
    team.work("apply")
    for folder in (team.work.tree, team.clone.folder):
        write_files(folder, {"new": {"src/new.c": "int n;\n"}, "binary": {"a.bin": b"\0new"}}.get(kind, {}))
        path = folder / "src/lines.c"
        if kind == "executable":
            path.chmod(0o755)
        elif kind in ("deleted", "renamed"):
            path.rename(folder / "src/moved.c" if kind == "renamed" else tmp_path / "gone")
    team.work("capture", "ours", "-m", "ours")
    assert team.bump(commit_all(team.clone.folder, "theirs"))["patches"][0]["outcome"] == "merged"
    team.bump(team.clone.change("other", "2.0f", "3.0f", "src/scale.c"))
    assert team.bump(team.clone.first, status=1)["lost"] == ["ours"]


@pytest.mark.parametrize("how", ["backport", "import"])
@pytest.mark.parametrize("change", [FIVE, CHECK])
def test_a_second_landing_is_not_lost_between_the_two(tmp_path, how, change):
    team = Team(tmp_path)
    fix, revert, again = (team.clone.change("fix", *it) for it in (change, change[::-1], change))
    git(team.clone.folder, "format-patch", "-1", "-o", tmp_path / "mail")
    team.work(*(("import", "mail") if how == "import" else ("backport", "--history", "clone", again)))
    team.bump(fix)
    team.bump(revert, status=1)
    team.bump(again, "--dry-run")
    team.bump(revert, "--accept", "all")
    team.work("backport", "--history", "clone", again)
    team.work("apply")
    assert change[1] in team.work.read("src/lines.c")


def test_a_backport_follows_upstream_through_a_later_revert_of_its_commit(tmp_path):
    team = Team(tmp_path)
    team.work("backport", "--history", "clone", fix := team.clone.change("fix", *FIVE))
    team.bump(fix)
    assert team.bump(team.clone.change("revert", *FIVE[::-1]))["reverted"] == ["fix"]


def test_a_copy_from_before_a_backport_is_not_taken_for_one_after_its_revert(tmp_path):
    team = Team(tmp_path, "copies")
    early = team.clone.change("beside", "line20 ", "twentieth ")
    fix, _ = (team.clone.change("fix", *it) for it in (FIVE, FIVE[::-1]))
    team.work("backport", "--history", "clone", fix)
    assert team.bump(early, "--history", "clone")["patches"][0]["outcome"] == "carried"
    team.bump(fix, "--history", "clone")
    assert team.bump(early, "--history", "clone", status=1)["lost"] == ["fix"]


def test_furthest_stops_before_the_revert(tmp_path):
    team = Team(tmp_path)
    team.merged(FIVE)
    clean, revert = team.clone.write("words", {"README": "1\n"}), team.clone.change("revert", *FIVE[::-1])
    done = team.bump(team.clone.write("words", {"README": "2\n"}), "--furthest")
    assert done["to"].endswith(clean) and done["stopped_by"]["commit"] == revert


def test_the_merged_part_of_a_patch_outlives_a_squash_and_a_resolve(team):
    team.work.patch("ours", line(5, "FIVE"), line(20, "TWENTY"), line(25, "OURS"))
    team.work.patch("other", line(12, "TWELVE"))
    team.work("apply")
    team.clone.change("part", *FIVE)
    team.bump(team.clone.change("clash", "= 25;", "= THEIRS;"), "--accept", "ours", "--park", status=1)
    team.work("resolve", "ours", "--accept")
    write_files(
        team.work.tree,
        {
            "src/lines.c": LINES.replace(*FIVE)
            .replace("= 25;", "= THEIRS;")
            .replace("= 20;", "= TWENTY;")
            .replace("= 12;", "= TWELVE;")
        },
    )
    team.work("capture", "ours")
    team.work("squash", "ours", "--to", "other")
    assert team.bump(team.clone.first, status=1)["lost"] == ["other"]


def test_the_record_follows_its_patch_in_any_line_endings(tmp_path):
    team = Team(tmp_path)
    team.merged(FIVE)
    team.work("mv", "ours", "five")
    (path,) = (team.work.registry / "merged").iterdir()
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert "lacks its change" in team.bump(team.clone.first, status=1)["problems"][0]["message"]
    team.work("drop", "five")
    assert not path.exists()


def test_a_patch_that_upstream_fixed_in_its_own_way_is_kept_track_of(team):
    team.work.patch("ours", line(5, "OURS"))
    team.bump(team.clone.change("theirs", *FIVE), "--park", status=1)
    assert "on your word" in team.work("resolve", "ours", "--merged").err
    team.bump(team.clone.change("beside", "line6 ", "sixth "))
    assert team.bump(team.clone.first, status=1)["lost"] == ["ours"]


def test_upstreams_own_fix_is_looked_for_in_the_whole_function(tmp_path):
    team = Team(tmp_path, "git", {"src/lines.c": function("f", "free(p);\n    a();\n    b();")})
    team.work.patch("ours", {"file": "src/lines.c", "anchor": "free(p);", "replace": "free(p); p = NULL;"})
    clash = team.clone.change("rename", "free", "release")
    team.bump(team.clone.change("theirs", "b();", "b();\n    p = NULL;"), "--park", status=1)
    team.work("resolve", "ours", "--merged")
    team.bump(clash, status=1)


def test_a_patch_that_was_marked_by_hand_stops_one_bump(team):
    team.work.patch("ours", status="merged")
    team.work("mv", "ours", "five")
    later = team.clone.change("later", *FIVE)
    assert "not on record" in team.bump(later, "--park", status=1)["problems"][0]["message"]
    assert team.bump(later, "--accept", "five")["lost"] == ["five"]
    assert not team.bump(team.clone.change("beside", "line6 ", "sixth "))["lost"]
    assert team.bump(team.clone.first, status=int(team.kind == "git"))["ok"] == (team.kind != "git")


def test_the_record_of_a_part_does_not_vouch_for_what_was_deleted_by_hand(tmp_path):
    team = Team(tmp_path)
    team.work.patch("ours", line(5, "FIVE"), line(20, "TWENTY"))
    team.bump(team.clone.change("part", *FIVE), "--accept", "ours")
    team.work.patch("ours", status="merged")
    team.work("apply")
    assert team.bump(team.clone.change("beside", "line9 ", "ninth "), status=1)["lost"] == ["ours"]


def test_a_merged_comment_leaves_nothing_to_stop_for(team):
    team.merged(("= 5;", "= 5; // five"))
    team.bump(team.clone.change("beside", "line6 ", "sixth "))


@pytest.mark.parametrize("text", ["src/lines.c", "../a.c +00000000"])
def test_a_damaged_record_is_named(tmp_path, text):
    work = Workspace(tmp_path)
    work.patch("ours", status="merged")
    write_files(work.registry, {"merged/ours.txt": text})
    assert "is not as `bump` wrote it" in work("status", status=2).err


@pytest.mark.parametrize("seed", range(8))
def test_in_code_that_repeats_itself_only_an_upstream_with_the_fix_passes(tmp_path, seed):
    rng = random.Random(seed)
    body = [f"    {rng.choice('ab')}();\n" for _ in range(6)]
    old = [it for name in "fgh" for it in (f"void {name}() {{\n", *body, "}\n")]
    at, new = 9 + rng.randrange(6), [*old]
    new[at : at + seed % 2] = ["    a();\n", "    b();\n"]
    team = Team(tmp_path, "copies", {"src/lines.c": "".join(old)})
    team.merged(("".join(old), "".join(new)))
    for lines, status in ((new, 0), (old, 1)):
        team.bump(team.clone.write("more", {"src/lines.c": "".join(["int n;\n", *lines])}), status=status)
