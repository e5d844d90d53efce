"""What the tests of a patch's `test` share."""

import tomlkit
from support import write_files


def configure(work, **settings):
    work.configure(tomlkit.dumps({"source": {"path": "../../upstream"}, "verify": settings}))


def add_file(work, path, text):
    write_files(work.registry, {f"files/{path}": text})
    return {"file": path, "content": f"files/{path}"}


def outcomes(done):
    return [(item["stock"], item["patched"], item["verdict"]) for item in done.json["results"]]


def standings(done):
    return {item["patch"]: item["standing"] for item in done.json["patches"]}
