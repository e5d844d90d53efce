"""`init` and `vendor`, with each form of source."""

import io
import os
import shutil
import tarfile
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from support import UPSTREAM, commit_all, git, invoke, read_files, write_files


@pytest.fixture
def upstream(tmp_path):
    folder = write_files(tmp_path / "site/lib-1.0/inner", UPSTREAM | {"run.sh": "true\r\n"})
    (folder / "run.sh").chmod(0o755)
    return folder


@pytest.fixture
def patchkit(tmp_path):
    return partial(invoke, "-r", "patches/lib", cwd=tmp_path)


@pytest.fixture
def server(tmp_path, upstream, monkeypatch):
    """A package index on this machine, with one source archive."""
    site = tmp_path / "site"
    shutil.make_archive(site / "my_lib-1.0", "gztar", site, "lib-1.0")
    write_files(site, {"simple/my-lib/index.html": '<a href="../../my_lib-1.0.tar.gz#sha256=0">x</a>'})
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    server.url = f"http://127.0.0.1:{server.server_port}"
    for name in [name for name in os.environ if name.startswith("PIP_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    write_files(tmp_path, {"pip.conf": f"[global]\nindex-url = {server.url}/simple\nextra-index-url =\n"})
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("form", ["folder", "zip", "url", "pypi", "git"])
def test_each_form_gives_upstreams_bytes_and_then_needs_no_network(
    patchkit, upstream, server, tmp_path, form
):
    write_files(
        upstream, {".gitattributes": "README export-ignore\n*.c text eol=crlf\n"} if form == "git" else {}
    )
    if form == "git":
        commit_all(upstream.parent)
    spec = {
        "folder": "site/lib-1.0",
        "zip": shutil.make_archive(tmp_path / "site/lib", "zip", upstream.parent),
        "url": f"{server.url}/my_lib-1.0.tar.gz",
        "pypi": "pypi:My.Lib==1.0",
        "git": f"git+{upstream.parent.as_uri()}@main",
    }[form]
    expected = read_files(upstream)
    patchkit("init", "--source", spec, "--subdir", "inner", "--tree", "tree")
    if form != "folder":
        shutil.rmtree(tmp_path / "site")
    patchkit("vendor")
    assert read_files(tmp_path / "tree") == expected


def test_a_release_is_downloaded_once(server, tmp_path):
    for name, downloads in (("a", True), ("b", False)):
        done = invoke("init", "--source", "pypi:my-lib==1.0", "--tree", name, cwd=tmp_path)
        assert ("Downloading" in done.err) == downloads


def test_a_git_source_is_pinned_to_its_commit(patchkit, upstream, tmp_path, monkeypatch):
    pinned = commit_all(upstream)
    patchkit("init", "--source", f"git+{upstream}@main", "--tree", "tree")
    assert pinned in (tmp_path / "patches/lib/upstream.toml").read_text()
    git(upstream, "rm", "-q", "README")
    commit_all(upstream, "later")
    monkeypatch.setenv("PATCHKIT_CACHE", str(tmp_path / "new cache"))
    patchkit("vendor")
    assert (tmp_path / "tree/README").exists()


def test_a_wrong_hash_a_missing_release_and_no_network(patchkit, server, tmp_path, monkeypatch):
    assert (
        "has no source archive" in patchkit("init", "--source", "pypi:my-lib==2", "--tree", "t", status=2).err
    )
    assert not (tmp_path / "patches").exists()
    patchkit("init", "--source", "pypi:my-lib==1.0", "--tree", "tree")
    monkeypatch.setenv("PATCHKIT_CACHE", str(tmp_path / "new cache"))
    write_files(tmp_path, {"site/my_lib-1.0.tar.gz": "something else"})
    assert "does not have the pinned sha256" in patchkit("vendor", status=2).err
    server.shutdown()
    server.server_close()
    assert "cannot fetch" in patchkit("vendor", status=3).err
    assert not (tmp_path / "tree").exists()


def member(name, link="", size=0):
    info = tarfile.TarInfo(name)
    info.type, info.linkname, info.size = tarfile.SYMTYPE if link else tarfile.REGTYPE, link, size
    return info


def write_tar(path, members):
    with tarfile.open(path, "w") as tar:
        for info in members:
            tar.addfile(info, io.BytesIO())


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ([member("../escaped")], "leads outside the tree"),
        ([member("/escaped")], "leads outside the tree"),
        ([member("a"), member("link", "../..")], "leads outside the tree"),
        ([member("link", ".."), member("link/escaped")], "both as a folder and as a file or symlink"),
    ],
)
def test_an_archive_cannot_write_outside(patchkit, tmp_path, members, message):
    write_tar(tmp_path / "bad.tar", members)
    assert message in patchkit("init", "--source", "bad.tar", "--tree", "tree", status=2).err
    assert not list(tmp_path.parent.rglob("escaped"))


def test_no_path_in_the_cache_is_longer_than_the_one_that_is_kept(patchkit, tmp_path, monkeypatch):
    path, above = "deep/" * 30 + "file.c", "lib-" + "0" * 40 + "/third_party/vendored"
    members = [member(f"{above}/{path}"), member(f"{above}-not/{path * 2}"), member(f"{above}/up", "../x")]
    write_tar(tmp_path / "a.tar", members)
    cache, written = os.environ["PATCHKIT_CACHE"], []

    def noting(function):
        return lambda *args, **keys: written.extend(map(str, args)) or function(*args, **keys)

    for name in ("open", "mkdir", "rename", "replace"):
        monkeypatch.setattr(os, name, noting(getattr(os, name)))
    patchkit("init", "--source", "a.tar", "--subdir", "third_party/vendored", "--tree", "tree")
    [kept] = Path(cache).glob(f"sources/*/{path}")
    assert max(len(it) for it in written if it.startswith(cache)) <= len(str(kept)) == len(cache + path) + 34
    words = ("-r", "b", "init", "--source", "a.tar", "--subdir", "third-party", "--tree", "t")
    assert "did you mean 'third_party'" in patchkit(*words, status=2).err


def test_an_archives_git_folder_is_left_out(patchkit, tmp_path):
    write_tar(tmp_path / "a.tar", [member("a"), member(".git/hooks/post-checkout"), member("sub/.git")])
    patchkit("init", "--source", "a.tar", "--tree", "tree")
    patchkit("vendor")
    assert set(read_files(tmp_path / "tree", skip=[".patchkit"])) == {"a"}


@pytest.mark.parametrize(
    ("data", "message"),
    [(member("huge", size=1 << 30).tobuf(), "too large to unpack"), (b"<html>", "not a whole tar or zip")],
    ids=["bomb", "page"],
)
def test_an_archive_that_is_refused_at_once(patchkit, tmp_path, data, message):
    write_files(tmp_path, {"a.tar": data})
    assert message in patchkit("init", "--source", "a.tar", "--tree", "tree", status=2).err


def test_init_never_overwrites_a_registry(work):
    assert "is already a registry" in work("-r", "patches/lib", "init", "--tree", "upstream", status=2).err


def test_a_tag_written_by_hand_is_fetched_once_and_check_warns(work):
    commit_all(work.upstream)
    work.configure('[source]\ngit = "../../upstream"\nrev = "main"\n')
    work("apply")
    shutil.rmtree(work.upstream)
    assert "'main' is no commit id" in work("check", "--applied").err


def test_a_branch_written_by_hand_stays_until_a_bump_moves_the_pin(work):
    commit_all(work.upstream)
    config = '[source]\ngit = "../../upstream"\nrev = "main"\n'
    work.configure(config)
    work("apply")
    write_files(work.upstream, {"README": "later\n", "src/later.c": ""})
    commit_all(work.upstream, "later")
    work("bump", "--to", "git+upstream@main", "--dry-run")
    assert work("apply", "--json").json["files"] == []
    write_files(
        work.root, {"part/upstream.toml": f'format = 1\n{config.replace("../", "", 1)}subdir = "src"\n'}
    )
    work("-r", "part", "apply", "--into", "copy")
    assert set(read_files(work.root / "copy")) == {"scale.c", "scale.h"}
    work("bump", "--to", "git+upstream@main")
    assert work.read("README") == "later\n"


def test_a_changed_cache_never_passes_for_upstream(work):
    work.configure(f'[source]\ngit = "../../upstream"\nrev = "{commit_all(work.upstream)}"\n')
    work("check")
    (cached,) = Path(os.environ["PATCHKIT_CACHE"]).glob("sources/*/src/scale.c")
    cached.write_text("changed")
    assert "was changed" in work("check", status=3).err


def test_zips_from_macos_and_windows(patchkit, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("lib\\src\\a.c", "lib/b.c", "__MACOSX/lib/._b.c"):
            archive.writestr(name, "")
    patchkit("init", "--source", "a.zip", "--tree", "tree")
    patchkit("vendor")
    assert set(read_files(tmp_path / "tree")) == {"src/a.c", "b.c"}


def test_odd_urls(patchkit, server, tmp_path):
    assert "no folder or archive ''" in patchkit("init", "--source", "", "--tree", "t", status=2).err
    assert "is not an http" in patchkit("init", "--source", "http://[bad/a.tgz", "--tree", "t", status=2).err
    (tmp_path / "site/my_lib-1.0.tar.gz").rename(tmp_path / "site/café 1.tgz")
    patchkit("init", "--source", f"{server.url}/café 1.tgz", "--tree", "t")


def test_a_patch_is_parked_on_the_commit_that_its_branch_was_at(work):
    commit_all(work.upstream)
    old = git(work.upstream, "rev-parse", "HEAD").strip()
    work.configure('[source]\ngit = "../../upstream"\nrev = "main"\n')
    work("apply")
    write_files(work.upstream, {"src/scale.c": work.read().replace("3.0f", "TWO").replace("0.5f", "1.0f")})
    commit_all(work.upstream, "later")
    work("bump", "--to", "git+upstream@main", "--park", status=1)
    assert f'upstream@{old}"' in (work.registry / "triple.toml").read_text()


def test_a_blank_sha256_pins_nothing(work):
    work.configure('[source]\nurl = "../../release.tar.gz"\nsha256 = " "\n')
    assert "`sha256` must be a sha256" in work("check", status=2).err
