"""Rewriting a patch's file keeps all that the command did not change."""

import shutil
from dataclasses import replace

import pytest
from support import git, read_files, write_files

from patchkit.core.model import Edit, Parked, Patch
from patchkit.registry.load import load_registry
from patchkit.registry.save import save
from patchkit.tree.source import Source

COMMENTED = """\
# Found on the 2024 boards.
subject = 'lib: two things'  # short
cases = [
  "scale",  # the only one
]

# About the factor.
[[hunk]]
file = "src/scale.c"   # the source
anchor = "* 2.0f"
# three, as in the paper
replace = "* 3.0f"  # keep

# About the step.
[[hunk]]
file = "src/scale.c"
anchor = "+ 1.0f"
replace = "+ 0.5f"
# The end.
"""
SAVED = {
    "plain": str.encode,
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
}


def stored(work):
    return {path.name: path.read_text() for path in work.registry.glob("files/[!.]*")}


def comments(text):
    return [line[line.index("#") :].strip() for line in text.splitlines() if "#" in line]


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_amending_changes_only_the_strings(empty, saved):
    write_files(empty.registry, {"two.toml": saved(COMMENTED)})
    empty("capture", "two", "--run", "sed -i s/3.0f/4.0f/ src/scale.c")
    assert (empty.registry / "two.toml").read_bytes() == saved(
        COMMENTED.replace('"* 2.0f"', "'''\n    return x * 2.0f;\n'''").replace(
            '"* 3.0f"', "'''\n    return x * 4.0f;\n'''"
        )
    )


def test_comments_travel_with_their_hunk_and_other_files_stay(work):
    (work.registry / "triple.toml").unlink()
    write_files(work.registry, {"half.toml": COMMENTED, "other.toml": 'subject="s"\nstatus="merged"'})
    before = read_files(work.registry)
    work("assign", "src/scale.c:2.0f", "--to", "new", "-m", "s")
    moved = ["# About the factor.", "# the source", "# three, as in the paper", "# keep"]
    assert comments((work.registry / "new.toml").read_text()) == moved
    assert comments((work.registry / "half.toml").read_text()) == [
        comment for comment in comments(COMMENTED) if comment not in moved
    ]
    assert all(read_files(work.registry)[name] == before[name] for name in ("other.toml", "upstream.toml"))


def test_comments_outlive_their_hunk(empty):
    write_files(empty.registry, {"two.toml": COMMENTED.replace("]\n\n", ']\n# pr = "later"\n\n')})
    empty("capture", "two", "--run", "sed -i s/3.0f/2.0f/ src/scale.c")
    orphans = '# pr = "later"\n# About the factor.\n# the source\n# three, as in the paper\n# keep\n'
    assert f"]\n{orphans}\n# About the step.\n" in (empty.registry / "two.toml").read_text()
    empty("capture", "two", "--run", "chmod +x README")
    empty("assign", "src/scale.c:1.0f", "--to", "step", "-m", "s")
    assert comments((empty.registry / "step.toml").read_text()) == ["# About the step.", "# The end."]


def test_hunks_written_inline_are_rewritten_as_tables(empty):
    text = """\
# Top.
subject = "s"
hunk = [
  # About the factor.
  { file = "src/scale.c", anchor = "* 2.0f", replace = "* 3.0f" },
  { file = "README", anchor = "Scales", replace = "# Scales" },  # a title
]
pr = "https://example.com/1"  # open
"""
    write_files(empty.registry, {"p.toml": text})
    old = load_registry(empty.registry).patches["p"]
    assert empty("capture", "p", "--run", "chmod +x README").out == "p: 1 hunk added\n"
    new = load_registry(empty.registry).patches["p"]
    assert replace(new, hunks=new.hunks[:2]) == old
    assert set(comments((empty.registry / "p.toml").read_text())) >= {
        *("# Top.", "# About the factor.", "# a title", "# open")
    }


HUNK = '[[hunk]]\nfile = "f"\nanchor = "a"\nreplace = "b"\n'


@pytest.mark.parametrize(
    "text",
    [
        f'subject = "s"\n# Why.\nparked = {{ reason = "r", base = "old" }}\n{HUNK}',
        f'subject = "s"\n# Why.\nparked.reason = "r"\nparked.base = "old"\n{HUNK}',
        f'subject = "s"\n# Why.\n[parked]\nreason = "r"\nbase = "old"\n{HUNK}',
        f'subject = "s"\n{HUNK}# Why.\n[parked]\nreason = "r"\nbase = "old"',
    ],
    ids=["inline", "dotted", "table", "table last"],
)
@pytest.mark.parametrize("changes", [{"parked": None}, {"parked": Parked("new", "b")}, {"pr": "x"}])
def test_parked_in_each_spelling(empty, text, changes):
    write_files(empty.registry, {"p.toml": text})
    registry = load_registry(empty.registry)
    patch = replace(registry.patches["p"], **changes)
    save(registry, [patch])
    assert load_registry(empty.registry).patches["p"] == patch
    assert "# Why." in (empty.registry / "p.toml").read_text()


@pytest.mark.parametrize(
    "config",
    [
        '# Pin.\n[source]  # here\npath = "../../upstream"\n\n[split]\nprefix = "x/"\n',
        '[split]\nprefix = "x/"\n[split.map]\n"a/" = "b/"\n# Pin.\n[source]\npath = "../../upstream"',
        '# Pin.\nsource = { path = "../../upstream" }\nsplit.prefix = "x/"\n',
        '[split]\nprefix = "x/"\n[source]\npath = "../../upstream"\n\n# Map.\n[split.map]\n"a/" = "b/"\n',
        '# Pin.\nsource.path = "../../upstream"\n[split]\nprefix = "x/"\n',
        '# Pin.\n[split]\nprefix = "x/"\n',
    ],
    ids=["table", "last", "inline", "map-below", "dotted", "none"],
)
def test_the_pin_in_each_spelling(empty, config):
    empty.configure(config)
    old, source = load_registry(empty.registry), Source("pypi", "lib==2.0", "", "a" * 64, "sub")
    save(old, [], source)
    new = load_registry(empty.registry)
    assert (new.source, new.branch_prefix, new.path_map) == (source, "x/", old.path_map)
    assert comments((empty.registry / "upstream.toml").read_text()) == comments(config)


@pytest.mark.parametrize(
    "text",
    [b"'''", b"a'\n'", b"\"\"\"\n'''\\", b"\na\n", b"a\rb\n", b"a\r\n", b"\x1b\x7f\n", b"\n[[hunk]]\n# x\n"],
)
def test_any_text_comes_back_new_or_amended(empty, text):
    save(load_registry(empty.registry), [Patch("p", "s", (Edit("f", text, b"x"), Edit("g", b"a", b"b")))])
    registry = load_registry(empty.registry)
    first, second = registry.patches["p"].hunks
    patch = replace(
        registry.patches["p"], hunks=(replace(first, replace=text * 2), replace(second, anchor=text))
    )
    assert first.anchor == text
    save(registry, [patch])
    assert load_registry(empty.registry).patches["p"] == patch


def test_stored_files_are_amended_in_place_and_removed_with_their_hunk(empty):
    empty("capture", "p", "-m", "s", "--run", "mkdir a b; echo 1 > a/x; echo 2 > b/x")
    empty("capture", "p", "--run", "echo 3 >> a/x")
    assert stored(empty) == {"x": "1\n3\n", "2-x": "2\n"}
    empty("capture", "p", "--run", "rm a/x")
    assert stored(empty) == {"2-x": "2\n"}


def test_stored_files_survive_git(empty):
    script = r"printf 'a\r\nb\n' > mixed; echo lf > lf; echo x > x.bin; echo '* eol=crlf' > .gitattributes"
    empty("capture", "p", "-m", "s", "--run", f"{script}; echo lf > src/.gitignore")
    empty("apply")
    write_files(empty.root, {".gitignore": "*.bin\n/tree\n"})
    git(empty.root, "init", "-q")
    git(empty.root, "-c", "core.autocrlf=true", "add", ".gitignore", "patches")
    git(empty.root, "commit", "-qm", "patches")
    git(empty.root, "-c", "core.autocrlf=true", "clone", "-q", ".", "windows")
    shutil.copytree(empty.upstream, empty.root / "windows/upstream")
    empty("-r", "windows/patches/lib", "apply")
    assert read_files(empty.root / "windows/tree") == read_files(empty.tree)


def test_a_new_key_of_the_pin_stays_above_the_next_tables_comment(empty):
    path_map = '\n# Map.\n[split.map]\n"a/" = "b/"\n'
    empty.configure(f'[source]\npath = "../../upstream"\n{path_map}')
    registry = load_registry(empty.registry)
    save(registry, [], replace(registry.source, subdir="sub"))
    assert (empty.registry / "upstream.toml").read_text().endswith(f'upstream"\nsubdir = "sub"\n{path_map}')
