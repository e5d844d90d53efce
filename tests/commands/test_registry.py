"""Registries as people write and save them."""

import pytest
from support import SCALE, edit, read_files, write_files

HUNK = """\
[[hunk]]
file = 'src/scale.c'
anchor = '''
    return x * 2.0f;
}
'''
replace = '''
    return x; // é
}
'''
"""
PATCH = f"subject = 'scale: do not'\n\n{HUNK}"


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: f"\n\n# A title\n{text}\n\n".encode(),
        lambda text: text.rstrip().encode(),
    ],
)
def test_other_ways_to_save_give_the_same_tree(empty, saved):
    config = (empty.registry / "upstream.toml").read_text()
    write_files(empty.registry, {"upstream.toml": saved(config), "p.toml": saved(PATCH)})
    empty("apply")
    assert (empty.tree / "src/scale.c").read_bytes() == SCALE.replace(" * 2.0f;", "; // é").encode()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PATCH.encode("utf-16"), "p.toml:1: error: not UTF-8 text"),
        (PATCH.encode("cp1252"), "p.toml:10: error: not UTF-8 text"),
        (PATCH.replace("é", "e").encode("utf-16-le"), "save it as UTF-8"),
        (PATCH.replace("\n", "\r"), "lone CR"),
        (f"```toml\n{PATCH}```\n", "remove the Markdown fence"),
        (f"<<<<<<< HEAD\n{PATCH}", "finish the merge"),
        (PATCH.replace(" = ", " =\xa0"), "no-break space"),
        ("subject = \u201cx\u201d\n", "curly quotes"),
        ("subject = 's'\nhunk = []\n", "has no [[hunk]]"),
        (f"subject = ' '\n{HUNK}", "`subject` is empty"),
        (PATCH.replace("src/", "x" * 300 + "/"), "over 255 bytes"),
        ("My patch\n" + PATCH, "p.toml:1: error: not valid TOML"),
        (
            PATCH.replace("anchor", "Anchor"),
            "p.toml:5: error: unknown key 'Anchor'\n  hint: did you mean 'anchor'?",
        ),
        (PATCH + "requires = ['x']\n", "p.toml:13: error: 'requires' is inside a table"),
        (PATCH.replace("[[hunk]]", "[hunk]"), "double brackets"),
        (HUNK, "`subject` is missing"),
        ("status = 'Local'\n" + PATCH, "did you mean 'local'?"),
        ("status = 'local'\n" + PATCH, "needs a `reason`"),
        ("status = 'merged'\n" + PATCH, "a merged patch has no hunks"),
        ("requires = 'x'\n" + PATCH, "`requires` must be a list"),
        ("requires = ['absent']\n" + PATCH, "p.toml:1: error: p requires 'absent'"),
        ("requires = ['p']\n" + PATCH, "goes in a cycle: p -> p"),
        ("subject = 's'\n", "has no [[hunk]]"),
        (
            "subject = 's'\n[[hunk]]\nfile = 'a'\ncontent = 'files/absent'\n",
            "p.toml:4: error: there is no file",
        ),
        ("subject = 's'\n[[hunk]]\nfile = 'a'\ncontent = '../../upstream/README'\n", "has '..' in it"),
        (PATCH + "delete = true\n", "cannot have `delete`"),
        (PATCH + "encoding = 'ascii'\n", "cannot write the hunk in ascii"),
        ("x = " + "[" * 5000, "not valid TOML"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value and len(value) < 60 else "",
)
def test_a_bad_patch_file(empty, text, message):
    write_files(empty.registry, {"p.toml": text})
    assert message in empty("apply", status=2).err
    assert not empty.tree.exists()


@pytest.mark.parametrize(
    "path",
    [
        "../x",
        "/etc/x",
        "a/../../x",
        ".git/config",
        "a/.GIT/x",
        "git~1/x",
        ".patchkit/state.json",
        "C:/x",
        "a\\b",
    ],
)
def test_a_path_that_leaves_the_tree(empty, path):
    empty.patch("p", {"file": "README", "rename": path})
    assert "the path" in empty("apply", status=2).err


@pytest.mark.parametrize("name", ["a b", "a..b", "-f", "x.lock", "HEAD", "Upstream"])
def test_a_name_that_cannot_be_a_branch(empty, name):
    empty.patch(name, edit("2.0f", "3.0f"))
    assert "a patch cannot be named" in empty("check", status=2).err


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("[source]\npath = 'a'\nurl = 'b'", "exactly one of"),
        ("[source]\npypi = 'a==1'", "`sha256` is missing"),
        ("[source]\npath = 'absent'", "upstream.toml:4: error: upstream's folder"),
        ("[source]\ngit = '--upload-pack=x'\nrev = 'main'", "is not the URL or folder of a git repository"),
        ("[source]\ngit = 'ext::sh -c x'\nrev = 'main'", "is not the URL or folder of a git repository"),
        ("[source]\ngit = 'a'\nrev = '--output=x'", "is not a commit"),
        ("[split]\nprefix = '--force'", "bad `prefix`"),
        ("[split]\nmap = { 'src/' = '../' }", "has '..' in it"),
        ("markre = 'x'", "did you mean 'marker'?"),
    ],
)
def test_a_bad_upstream_toml(work, config, message):
    work.configure(config)
    assert message in work("apply", status=2).err


def test_choosing_the_registry(work):
    write_files(work.root, {"patches/other/upstream.toml": "format = 1\n"})
    assert "there are several registries" in work("check", status=2).err
    work("check", env={"PATCHKIT_REGISTRY": "patches/lib"})
    work("-r", "patches/lib", "check", env={"PATCHKIT_REGISTRY": "patches/other"})


@pytest.mark.parametrize("damage", ["", "[]", '{"format": 1}', "<<<<<<< HEAD\n"])
def test_a_damaged_state(work, damage):
    work("apply")
    write_files(work.tree, {".patchkit/state.json": damage})
    assert "state is damaged" in work("apply", status=2).err


@pytest.mark.parametrize(
    ("config", "line"),
    [
        ("[split.map]\n'a/' = '../'\n", 4),
        ("[split]\nprefix = 'x/'\n[ 'split' . 'map' ]  # here\n'a/' = '../'\n", 6),
        ("[split.map]\n'a/' = '../'\n[split]\nprefix = 'x/'\n", 4),
        ("[split]\nprefix = 'x/'\n[split.mpa]\n", 6),
    ],
)
def test_an_error_in_a_dotted_table_names_its_header(work, config, line):
    work.configure(config)
    assert work("check", status=2).err.startswith(f"patches/lib/upstream.toml:{line}: error:")


@pytest.mark.parametrize(
    "damage",
    [
        *({"list.json": text} for text in ("", "null", '{"half.toml": 0}', '["ab"]', "[" * 100_000, b"\xff")),
        *(
            {"list.json": f'[["half.toml", false], {row}]', "1": ""}
            for row in (
                *("[1, true]", "[null, false]", '["a"]', '["a", "yes"]', '["half.toml", true]', '["", true]'),
                *('["../a", true]', r'["\ud800", true]', '["triple.toml/a", true]', '[".saving", false]'),
            )
        ),
        {"list.json/inside": ""},
        {"list.json": '[["triple.toml", true]]', "0/inside": ""},
    ],
    ids=lambda damage: ascii(damage)[:70],
)
def test_a_damaged_journal_is_named_and_changes_nothing(work, damage):
    write_files(work.registry / ".saving", damage)
    before = read_files(work.registry)
    assert "record of a save is damaged" in work("check", status=2).err
    assert read_files(work.registry) == before
