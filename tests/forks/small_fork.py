"""A fork that a test builds commit by commit."""

from forks.forking import files_in
from support import UPSTREAM, Workspace, commit_all, git, write_files


class Fork:
    """A workspace whose upstream is the branch `main`, with the branch `fork` checked out in clone/."""

    def __init__(self, root):
        self.work, self.folder = Workspace(root), write_files(root / "clone", UPSTREAM)
        commit_all(self.folder)
        self.git("branch", "fork")

    def git(self, *args):
        return git(self.folder, *args)

    def commit(self, subject, old="", new="", path="src/scale.c", on="fork"):
        self.git("checkout", "-q", on)
        text = (self.folder / path).read_text() if old else ""
        assert old in text
        write_files(self.folder, {path: text.replace(old, new) if old else new})
        return commit_all(self.folder, subject)

    def merge(self, text=None, path="src/scale.c"):
        """With a `text`, the file is resolved to that."""
        self.git("checkout", "-q", "fork")
        self.git("merge", "-q", "--no-commit", "--no-ff", *["-Xours"] * bool(text), "main")
        commit_all(write_files(self.folder, {path: text} if text else {}), "Merge upstream")

    def run(self, *options, span="main..fork", status=0):
        self.work.configure(f'[source]\ngit = "../../clone"\nrev = "{self.git("rev-parse", "main")}"\n')
        return self.work("import", "--fork", "clone", span, *options, status=status)

    def imported(self):
        """Each patch's removed and added lines, and each commit's outcome."""
        result = self.run("--json").json
        self.work("apply")
        assert files_in(self.work.tree) == files_in(self.folder)
        diffs = {it["name"]: self.work("diff", it["name"]).out.splitlines() for it in result["patches"]}
        lines = {
            name: [it[0] + it[1:].strip() for it in diff if it[0] in "-+" and it[:3] not in ("---", "+++")]
            for name, diff in diffs.items()
        }
        return lines, [it["outcome"] for it in result["commits"]]
