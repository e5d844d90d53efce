"""Package indexes that redirect, fail for a while or want a login. All are servers on this machine."""

import base64
import os
import shutil
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support import UPSTREAM, invoke, write_files

import patchkit

PAGE, FILE = "/simple/lib/", "/files/lib-1.0.tar.gz"
SECRET = "s3cr:t@"
LOGIN = "me:s3cr%3At%40"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        self.server.seen.append((self.path, login))
        answers = self.server.answers.get(self.path, [(404, {}, b"")])
        status, headers, body = answers.pop(0) if len(answers) > 1 else answers[0]
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def link(url, head=""):
    return 200, {}, f'{head}<a href="{url}#sha256=0">x</a>'.encode()


def redirect(url):
    return 302, {"Location": url}, b""


@pytest.fixture
def serve(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PIP_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    shutil.make_archive(tmp_path / "lib", "gztar", write_files(tmp_path / "lib", UPSTREAM))
    servers = []

    def start(host="127.0.0.1", context=None):
        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.url, server.seen = f"http{'s' * bool(context)}://{host}:{server.server_port}", []
        server.answers = {PAGE: [link(FILE)], FILE: [(200, {}, (tmp_path / "lib.tar.gz").read_bytes())]}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def init(tmp_path):
    def run(index, login="", status=0, source="pypi:lib==1.0", **env):
        env["PIP_INDEX_URL"] = index.url.replace("//", f"//{login}@" if login else "//") + "/simple"
        done = invoke(
            "init", "--source", source, "--tree", "t", "--json", cwd=tmp_path, status=status, env=env
        )
        assert "s3cr" not in done.out + done.err
        return done

    return run


@pytest.mark.parametrize("written", [LOGIN, "me:s3cr:t@"])
def test_a_login_follows_links_and_redirects_on_its_own_server(serve, init, written):
    index = serve()
    index.answers |= {PAGE: [redirect("/moved/")], "/moved/": [link(index.url + FILE)]}
    init(index, written)
    assert index.seen == [(path, f"me:{SECRET}") for path in (PAGE, "/moved/", FILE)]


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"])
@pytest.mark.parametrize("how", ["link", "page", "file"])
def test_a_login_goes_to_no_other_host_or_port(serve, init, host, how):
    index, other = serve(), serve(host)
    index.answers |= {
        "link": {PAGE: [link(other.url + FILE)]},
        "page": {PAGE: [redirect(other.url + PAGE)]},
        "file": {FILE: [redirect(other.url + FILE)]},
    }[how]
    init(index, LOGIN)
    assert other.seen[-1][0] == FILE and {login for _, login in other.seen} == {""}


@pytest.mark.parametrize(
    ("netrc", "login", "expected"),
    [
        ("machine 127.0.0.1 login a password s3cr", "", ["a:s3cr", ""]),
        ("machine 127.0.0.1 login a password s3cr\nmachine localhost login b password c", "t", ["t:", "b:c"]),
        ("default login a password s3cr", "", ["a:s3cr", ""]),
        ("s3cr is no keyword", "", ["", ""]),
    ],
)
def test_netrc_gives_each_host_its_own_login(serve, init, tmp_path, netrc, login, expected):
    index, other = serve(), serve("localhost")
    index.answers[PAGE] = [link(other.url + FILE)]
    write_files(tmp_path, {"netrc": netrc + "\n"})
    init(index, login)
    assert [login for _, login in index.seen + other.seen] == expected


@pytest.mark.skipif(not shutil.which("openssl"), reason="it needs openssl: install Debian's openssl")
def test_a_login_for_https_is_never_sent_in_the_clear(serve, init, tmp_path):
    words = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert"
    words += " -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    subprocess.run(words.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    index, plain = serve("localhost", context), serve("localhost")
    index.answers[FILE] = [redirect(plain.url + FILE)]
    write_files(tmp_path, {"netrc": "machine localhost login a password s3cr\n"})
    assert "CERTIFICATE_VERIFY_FAILED" in init(index, status=3).err
    init(index, PIP_CERT=str(tmp_path / "cert"))
    assert (index.seen, plain.seen) == ([(PAGE, "a:s3cr"), (FILE, "a:s3cr")], [(FILE, "")])


@pytest.mark.parametrize("page", [link("../lib-1.0.tar.gz"), link("lib-1.0.tar.gz", '<base href="../">')])
def test_a_link_starts_at_the_page_that_answered(serve, init, page):
    index = serve()
    index.answers |= {PAGE: [redirect("/files/list/")], "/files/list/": [page]}
    init(index)
    assert [path for path, _ in index.seen] == [PAGE, "/files/list/", FILE]


def test_an_index_in_a_folder(serve, tmp_path):
    write_files(tmp_path, {"my index/lib/index.html": link("lib-1.0.tar.gz")[2]})
    (tmp_path / "lib.tar.gz").rename(tmp_path / "my index/lib/lib-1.0.tar.gz")
    env = {"PIP_INDEX_URL": (tmp_path / "my index").as_uri()}
    invoke("init", "--source", "pypi:lib==1.0", "--tree", "t", cwd=tmp_path, env=env)
    invoke("vendor", cwd=tmp_path, env=env)
    assert (tmp_path / "t/README").read_text() == UPSTREAM["README"]


def test_a_busy_server_and_a_broken_download_are_tried_again(serve, init):
    index = serve()
    index.answers[PAGE][:0] = [(status, {"Retry-After": "0"}, b"") for status in (503, 429, 502)]
    index.answers[FILE][:0] = [(200, {"Content-Length": 999}, b"cut short")]
    init(index)
    assert [path for path, _ in index.seen] == [PAGE] * 4 + [FILE] * 2


@pytest.mark.parametrize(("answer", "status", "tries"), [(503, 3, 3), (401, 3, 1), (404, 2, 1)])
@pytest.mark.parametrize("login", [LOGIN, "me:s3cr/t"])
def test_a_failure_ends_and_shows_no_login(serve, init, answer, status, tries, login):
    index = serve()
    index.answers[FILE] = [(answer, {"Retry-After": "0"}, b"")]
    assert index.url + FILE in init(index, login, status, PIP_RETRIES="2").err
    assert len(index.seen) == 1 + tries


def test_a_login_in_a_source_is_in_no_message(serve, init):
    index = serve()
    url = index.url.replace("//", f"//{LOGIN}@")
    assert "is not a whole tar" in init(index, source=url + PAGE, status=2, GITHUB_ACTIONS="true").err
    assert "git failed" in init(index, source=f"git+{url}/none@main", status=3).err
    assert init(index, source=url + FILE).json["source"] == index.url + FILE
    assert index.seen[-1] == (FILE, f"me:{SECRET}")


def test_bump_and_report_show_no_login(serve, work):
    url = serve().url + FILE
    done = work("bump", "--to", url.replace("//", f"//{LOGIN}@"), "--json")
    assert done.json["to"] == url
    assert url in work("report", "half").out


def test_an_error_of_the_api_shows_no_login(serve, work):
    url = serve().url.replace("//", f"//{LOGIN}@") + FILE
    with pytest.raises(patchkit.BadInput) as raised:
        patchkit.open(work.registry).bump(to=url, subdir="absent")
    assert FILE in str(raised.value) and "s3cr" not in f"{raised.value} {raised.value.problems}"
