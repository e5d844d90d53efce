"""An upstream with a history."""

from support import UPSTREAM, commit_all, read_files, write_files

LINES = "".join(f"int line{number} = {number};\n" for number in range(30))
FILES = {**UPSTREAM, "src/lines.c": LINES}


class Repository:
    """A clone whose first commit has these files."""

    def __init__(self, folder, files=FILES, *options):
        self.folder = write_files(folder, files)
        self.first = commit_all(folder, "first", *options)

    def change(self, subject, old, new, path="src/lines.c"):
        text = (self.folder / path).read_text()
        assert old in text
        return self.write(subject, {path: text.replace(old, new)})

    def write(self, subject, files):
        return commit_all(write_files(self.folder, files), subject)

    @property
    def files(self):
        return read_files(self.folder)


def states(work, *options, history="clone"):
    commits = work("incoming", "--history", history, "--json", *options).json["commits"]
    return {it["commit"]: (it["state"], it["needs"], it["patches"]) for it in commits}


def line(number, new, **keys):
    """A hunk of src/lines.c."""
    return {
        "file": "src/lines.c",
        "anchor": f"line{number} = {number};",
        "replace": f"line{number} = {new};",
        **keys,
    }
