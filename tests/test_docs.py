"""The manual's samples run, and its links lead somewhere."""

from urllib.parse import urlsplit

import pytest
from markdown_it import MarkdownIt

import flowrecon as fr
from tests.data import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def run_samples(page):
    """In order and in one namespace, as a reader would paste them."""
    namespace = {"__name__": "__main__"}
    for token in parse(page):
        if token.type == "fence" and token.info.strip().lower().startswith("py"):
            # The blank lines make a traceback point at the page's own line.
            source = "\n" * (token.map[0] + 1) + token.content
            exec(compile(source, page, "exec"), namespace)


@every_page
def test_samples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with fr.use_backend("auto"):
        run_samples(page)


@every_page
def test_links_within_the_repository_lead_to_files(page):
    inline = [child for token in parse(page) for child in token.children or ()]
    links = [urlsplit(child.attrGet("href") or child.attrGet("src") or "") for child in inline]
    paths = [link.path for link in links if not link.scheme]
    assert [path for path in paths if not (page.parent / path).exists()] == []


def test_a_broken_sample_fails_at_its_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nx = 0\n```\n```sh\nls\n```\n1. Then:\n   ```python\n   1 / x\n   ```\n"
    )
    with pytest.raises(ZeroDivisionError) as failure:
        run_samples(page)
    frame = failure.traceback[-1]
    assert (frame.path, frame.lineno + 1) == (page, 9)
