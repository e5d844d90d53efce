import pytest
import tomli
from support import edit, read_files


def table(work, name):
    return tomli.loads((work.registry / f"{name}.toml").read_text())


@pytest.mark.parametrize("name", ["src/scale.c:1.0f", "half:src/scale.c:+ 1.0f", "src/scale.c:0.5f"])
def test_a_hunk_moves_and_the_tree_stays(work, name):
    work("apply")
    assert work("assign", name, "--to", "triple").out == "half: 1 hunk removed\ntriple: 1 hunk added\n"
    assert table(work, "triple")["hunk"] == [edit("* 2.0f", "* 3.0f"), edit("+ 1.0f", "+ 0.5f")]
    work("check", "--applied")


def test_each_key_that_status_shows_names_its_hunk(work):
    work("capture", "files", "-m", "s", "--run", "mv README ab:c; chmod +x ab:c src/scale.h; echo x > new")
    keys = [hunk["key"] for patch in work("status", "--json").json["patches"] for hunk in patch["hunks"]]
    work("assign", *keys, "--to", "all", "-m", "everything")
    assert work("check").out == f"{len(keys)}/{len(keys)} hunks assigned to 1 patches\n"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        (
            "src/scale.c:.0f",
            "fits 2 hunks in src/scale.c\n    half:src/scale.c:+ 1.0f\n    triple:src/scale.c:* 2",
        ),
        ("src/scale.c:nine", "fits no hunks in src/scale.c\n    half:src/scale.c:+ 1.0f\n    triple:src"),
        ("triple:src/scale.c:1.0f", "fits no hunks"),
        ("src/scale.cc:1.0f", "did you mean 'src/scale.c'"),
    ],
)
def test_a_key_that_fits_none_or_several_lists_them_and_changes_nothing(work, name, cause):
    before = read_files(work.registry)
    assert cause in work("assign", "src/scale.h:shift", name, "--to", "triple", status=2).err
    assert read_files(work.registry) == before


def test_an_exact_key_wins(empty):
    empty.patch("p", edit("float shift(float x) {", "int shift(float x) {"), edit("scale(", "grow("))
    empty.patch("q", edit("scale(float x) {\n    return x * 2", "scale(float x) {\n    return x * 3"))
    assert "p: 1 hunk removed" in empty("assign", "src/scale.c:scale(", "--to", "q").out


def test_the_last_unassigned_hunk_takes_the_file_with_it(work):
    work("capture", "unassigned", "--run", "sed -i s/3.0f/4.0f/ src/scale.c")
    work("check", status=1)
    work("assign", "src/scale.c:4.0f", "--to", "four", "-m", "s")
    assert table(work, "four")["requires"] == ["triple"]
    assert not (work.registry / "unassigned.toml").exists()
    work("check")


def test_what_required_a_patch_follows_its_hunks(work):
    work.patch("user", edit("Scales", "Triples", "README"), requires=["triple"])
    work("assign", "src/scale.c:2.0f", "--to", "by-three", "-m", "s")
    assert table(work, "user")["requires"] == ["by-three"]


def test_insertions_keep_their_order_when_a_patch_between_them_goes(empty):
    def line(text):
        return edit('"scale.h"\n', f'"scale.h"\n{text}\n')

    empty.patch("base", edit("Scales", "Weighs", "README"))
    empty.patch("z", line("first"), requires=["base"])
    empty.patch("a", line("second"))
    empty("apply")
    empty("assign", "README:Scales", "--to", "z")
    empty("check", "--applied")


def test_two_insertions_at_one_point_keep_their_order_in_one_patch(empty):
    for order in ("ab", "ba"):
        for name, text in zip("pq", order, strict=True):
            empty.patch(name, edit('"scale.h"\n', f'"scale.h"\n{text}\n'))
        empty("apply")
        empty("assign", "q:src/scale.c:scale.h", "--to", "p")
        empty("check", "--applied")


def test_parked_and_merged_patches_are_left_alone(work):
    work.patch("old", edit("gone", "x"), parked={"reason": "r", "base": "../../upstream"})
    work.patch("done", status="merged")
    assert "old is parked" in work("assign", "src/scale.c:gone", "--to", "half", status=2).err
    assert "done is merged" in work("assign", "src/scale.c:2.0f", "--to", "done", status=2).err


def test_what_a_patch_required_follows_its_hunks(work):
    work.patch("user", edit("Scales", "Triples", "README"), requires=["triple"])
    assert not work("assign", "README:Scales", "--to", "words", "-m", "s").err
    assert table(work, "words")["requires"] == ["triple"]


@pytest.mark.parametrize("said", ["# Ask before sending.", 'author = "A <a@example.com>"'])
def test_the_words_of_a_deleted_patch_are_quoted(work, said):
    path = work.registry / "triple.toml"
    path.write_text(f"{said}\n{path.read_text()}")
    assert said in work("assign", "src/scale.c:2.0f", "--to", "half").err


def test_a_local_hunk_that_would_go_upstream_is_pointed_out(work):
    work.patch("ours", edit("Scales", "Weighs", "README"), status="local", reason="a secret")
    assert "ours is local, but half gets a branch" in work("assign", "README:Scales", "--to", "half").err


def test_a_deletion_has_a_key_though_another_hunk_has_its_anchor(empty):
    line = '#include "scale.h"\n'
    empty.patch("p", edit(line, ""), edit(line, f"// first\n{line}"))
    key = empty("status", "--json").json["patches"][0]["hunks"][0]["key"]
    empty("assign", key, "--to", "q", "-m", "s")
    assert table(empty, "q")["hunk"] == [edit(line, "")]


def test_one_patch_can_rename_and_replace_a_binary_file_that_another_adds(empty):
    empty("capture", "add", "-m", "s", "--run", r"printf 'a\0' > old.bin")
    empty("capture", "move", "-m", "s", "--run", "mv old.bin new.bin")
    empty("capture", "move", "--run", r"printf 'b\0' > new.bin")
    empty("apply")
    assert (read_files(empty.tree).get("old.bin"), (empty.tree / "new.bin").read_bytes()) == (None, b"b\0")


def test_a_patchs_name_stands_for_all_of_its_hunks(work):
    work("apply")
    assert "half: 2 hunks removed; deleted" in work("assign", "half", "--to", "triple").out
    assert work("check", "--applied").out == "3/3 hunks assigned to 1 patches\n"
