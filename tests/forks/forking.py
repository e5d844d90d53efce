"""Real git forks from a seed. Each line that a commit writes names that commit, so its owner is known."""

import os
import random
import re
import shutil
import subprocess

from support import git

_FILLER = ["}\n", "\n", "    return 0;\n", "#endif\n"]
_CONFLICT = re.compile(rb"^<{7} .*?\n(.*?)^={7}\r?\n(.*?)^>{7} .*?\n", re.MULTILINE | re.DOTALL)


def files_in(folder):
    """Each file's bytes and whether it is executable, or a link's target."""
    found = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = set(folders) - {".git", ".patchkit"}
        for path in (folder / parent / name for name in (*folders, *names)):
            name = path.relative_to(folder).as_posix()
            if path.is_symlink():
                found[name] = os.readlink(path)
            elif path.is_file():
                found[name] = path.read_bytes(), bool(path.stat().st_mode & 0o100)
    return found


class RandomFork:
    """The branch `main` is upstream, and `fork` has merged its tip."""

    def __init__(self, folder, seed, commits, merges, algorithm="sha1"):
        self.folder, self.random, self._count = folder, random.Random(seed), 0
        self.authors = {}  # of the fork's own commits, by subject
        self.shared = set()  # the subjects of commits that both sides have
        self.conflicts = 0
        self._unshared = {"main": [], "fork": []}
        folder.mkdir()
        git(folder, "init", "-q", "-b", "main", f"--object-format={algorithm}")
        for number in range(6):
            ending = "\r\n" if number == 5 else "\n"
            self._write(f"src/f{number}.c", self._lines(f"first{number}", 60).replace("\n", ending))
        self._write("data.bin", "\0first")
        (folder / "link").symlink_to("data.bin")
        self._commit("first")
        git(folder, "checkout", "-q", "-b", "fork")
        events = ["own"] * commits + ["merge"] * (merges - 1)
        self.random.shuffle(events)
        for event in [*events, "merge"] if merges else events:
            self._own() if event == "own" else self._merge_upstream()

    def _own(self):
        kind = self.random.random()
        if kind < 0.06 and self._unshared["fork"]:
            if self._try("revert", "--no-edit", self._unshared["fork"].pop()[0]):
                return
        elif kind < 0.12:  # a backport
            git(self.folder, "checkout", "-q", "main")
            self._change("main")
            git(self.folder, "checkout", "-q", "fork")
            if self._pick("main"):
                return
        elif kind < 0.2:  # a topic branch, made on an older state of the fork
            older = git(self.folder, "rev-list", "--first-parent", "-n4", "fork").split()[-1]
            git(self.folder, "checkout", "-q", "-B", "topic", older)
            self._change("fork")
            git(self.folder, "checkout", "-q", "fork")
            self._merge("topic")
            return
        self._change("fork")

    def _merge_upstream(self):
        git(self.folder, "checkout", "-q", "main")
        if self._unshared["fork"] and self.random.random() < 0.35:
            self._pick("fork")
        for _ in range(self.random.randint(1, 3)):
            self._change("main")
        git(self.folder, "checkout", "-q", "fork")
        self._merge("main")

    def _pick(self, side):
        commit, subject = self._unshared[side].pop()
        if is_picked := self._try("cherry-pick", "-x", commit):
            self.shared.add(subject)
        return is_picked

    def _try(self, *command):
        if failed := self._fails(*command):
            git(self.folder, "reset", "-q", "--hard")
        return not failed

    def _fails(self, *command):
        return subprocess.run(["git", "-C", self.folder, *command], capture_output=True).returncode

    def _merge(self, branch):
        if self._fails("merge", "--no-ff", "--no-edit", branch):
            self.conflicts += 1
            for path in self._texts():
                path.write_bytes(_CONFLICT.sub(self._resolved, path.read_bytes()))
            self._commit(f"Merge {branch}")

    def _resolved(self, found):
        ours, theirs = found.groups()
        anew = self._lines(self._tag("resolved"), 1).encode()
        return self.random.choice([ours + theirs, theirs + ours, ours, theirs, anew])

    def _change(self, side):
        tag = self._tag("own" if side == "fork" else "up")
        for number in range(self.random.randint(1, 3)):
            self._edit(f"{tag}_{number}") if number == 0 or self.random.random() < 0.7 else self._other(tag)
        subject, author = f"{tag}: café", f"Author {self._count % 3} <a{self._count % 3}@example.com>"
        self._commit(f"{subject}\n\nWhy {tag}.\n\n---\nNo diff.\n", f"--author={author}")
        self._unshared[side].append((git(self.folder, "rev-parse", "HEAD"), subject))
        self.authors[subject] = author

    def _edit(self, tag):
        path = self.random.choice(self._texts())
        lines = path.read_bytes().splitlines(keepends=True)
        at = self.random.choice(
            [3, self.random.randrange(len(lines) + 1), self.random.randrange(len(lines) + 1)]
        )
        at = min(at, max(len(lines) - 1, 0))
        removed, added = self.random.choice([(0, 1), (0, 4), (1, 1), (2, 3), (2, 0)])
        text = self._lines(tag, added).encode()
        lines[at : at + removed] = [text.replace(b"\n", b"\r\n") if b"\r" in b"".join(lines[:1]) else text]
        path.write_bytes(b"".join(lines))

    def _other(self, tag):
        path, link = self.random.choice(self._texts()), self.folder / "link"
        match self.random.choice(["new", "rename", "mode", "binary", "link", "delete", "unend", "folder"]):
            case "new":
                self._write(f"new/{tag}.c", self._lines(f"{tag}_new", 12))
            case "rename":
                path.rename(path.with_name(f"é {tag}.c"))
            case "mode":
                path.chmod(path.stat().st_mode ^ 0o111)
            case "binary":
                self._write("data.bin", f"\0{tag}")
            case "link":
                link.unlink(missing_ok=True)
                link.symlink_to(tag) if self.random.random() < 0.7 else link.write_text(f"{tag}\n")
            case "delete" if len(self._texts()) > 4:
                path.unlink()
            case "unend":
                path.write_bytes(path.read_bytes().rstrip(b"\r\n"))
            case "folder":
                spot = self.folder / "spot"
                is_file = spot.is_file()
                spot.unlink() if is_file else shutil.rmtree(spot, ignore_errors=True)
                self._write("spot/inner" if is_file else "spot", f"{tag}\n")

    def _texts(self):
        return sorted(self.folder.glob("[!.]*/*.c"))

    def _tag(self, kind):
        self._count += 1
        return f"{kind}{self._count}"

    def _lines(self, tag, count):
        filler = (self.random.choice(_FILLER) if self.random.random() < 0.3 else "" for _ in range(count))
        return "".join(f"call({tag}_{number});\n{more}" for number, more in enumerate(filler))

    def _write(self, path, text):
        (self.folder / path).parent.mkdir(exist_ok=True)
        (self.folder / path).write_bytes(text.encode())

    def _commit(self, message, *options):
        git(self.folder, "add", "-A")
        git(self.folder, "commit", "-q", "--allow-empty", "-m", message, *options)
