"""MkDocs hooks that make a site of pages which are written to be read in the repository."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
AT_THE_TOP = {"README.md": "index.md", "CONTRIBUTING.md": "CONTRIBUTING.md", "CHANGELOG.md": "CHANGELOG.md"}
LINK = re.compile(r"\[([^\[\]]*)\]\((?!https?:)([^)#]+)(#[^)]*)?\)")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for name, uri in AT_THE_TOP.items():
        text = (ROOT / name).read_text(encoding="utf-8").replace("](docs/", "](")
        files.append(File.generated(config, uri, content=text))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """The site has no source files, so a link to one becomes its text. MkDocs reports any other bad link."""
    folder = ROOT if page.file.src_uri in AT_THE_TOP.values() else (DOCS / page.file.src_uri).parent

    def on_the_site(link: re.Match[str]) -> str:
        target = (folder / link[2]).resolve()
        if target.parent == ROOT and target.name in AT_THE_TOP:
            top = "../" * page.file.src_uri.count("/")
            return f"[{link[1]}]({top}{AT_THE_TOP[target.name]}{link[3] or ''})"
        return link[1] if target.exists() and not target.is_relative_to(DOCS) else link[0]

    return LINK.sub(on_the_site, markdown)
