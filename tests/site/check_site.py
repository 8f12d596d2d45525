"""The built book in headless Chromium, with no network.

Build the HTML first, then run `pytest tests/site/check_site.py`.
"""

import os
import re
import shutil
import threading
from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import nbformat
import pytest
import yaml
from nbclient import NotebookClient
from playwright.sync_api import sync_playwright

ROOT = Path(__file__).parents[2]
SITE = ROOT / "_build" / "html"
CONTENTS = yaml.safe_load((ROOT / "_toc.yml").read_text(encoding="utf-8"))
PAGES = [CONTENTS["root"], *(c["file"] for part in CONTENTS["parts"] for c in part["chapters"])]

CHAPTERS = [name for name in PAGES[1:] if "/appendices/" not in name]


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def address():
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=SITE)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="module")
def browser():
    program = (
        os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    )
    assert program, "Install Chromium, or set CHROMIUM to its path."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser, address):
    """A page as wide as a phone, which must log no error and ask nothing of another host."""
    opened, faults = browser.new_page(viewport={"width": 390, "height": 800}), []

    def refuse(route):
        faults.append(f"asked for {route.request.url}")
        route.abort()

    opened.route(lambda url: not url.startswith(address), refuse)
    opened.on("pageerror", lambda error: faults.append(str(error)))
    opened.on("console", lambda message: message.type == "error" and faults.append(message.text))
    yield opened
    opened.close()
    assert faults == []


@cache
def source(path):
    return (SITE / path).read_text(encoding="utf-8")


@pytest.mark.parametrize("name", PAGES)
def test_page(page, address, name):
    page.goto(f"{address}{name}.html")
    page.evaluate("window.MathJax?.startup?.promise")
    assert page.locator("article .math:not(:has(mjx-container))").all_inner_texts() == []
    assert page.locator("mjx-merror, mjx-mtext[style*='red']").count() == 0
    assert page.evaluate("[...document.images].filter(i => !i.naturalWidth).map(i => i.src)") == []
    assert page.locator("figure img:not([alt*=' '])").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth <= window.innerWidth")
    for link in page.evaluate("[...document.querySelectorAll('a[href]')].map(a => a.href)"):
        if link.startswith(address):
            parts = urlsplit(link)
            path, anchor = unquote(parts.path[1:]), unquote(parts.fragment)
            assert (SITE / path).is_file(), link
            assert not anchor or f'id="{anchor}"' in source(path), link


def test_search(page, address):
    page.goto(f"{address}search.html?q=Greenwood")
    page.wait_for_selector("ul.search a[href*='survival-analysis']")


def notebook(name):
    return nbformat.read(SITE / "_sources" / f"{name}.ipynb", as_version=4)


@pytest.mark.parametrize("name", CHAPTERS)
def test_chapter_has_aims_and_folded_solutions(name):
    text = source(f"{name}.html")
    assert '<p class="admonition-title">Aims</p>' in text
    assert text.count('class="exercise admonition"') >= 3
    assert text.count('class="exercise admonition"') == text.count('class="solution dropdown')


@pytest.mark.parametrize("name", CHAPTERS)
def test_notebook_reads_without_myst(name):
    downloaded = notebook(name)
    nbformat.validate(downloaded)
    assert downloaded.metadata.kernelspec.name == "python3"
    for cell in downloaded.cells:
        if cell.cell_type == "markdown":
            assert not re.search(
                r"\{[a-z:]+\}`|```\{|:::|%s|\\xa0|^\(\S+\)=$", cell.source, re.MULTILINE
            )
        else:
            assert max(map(len, cell.source.splitlines())) <= 88


def test_notebook_runs_in_an_empty_folder(tmp_path):
    downloaded = notebook("book/foundations/mixed-models")
    NotebookClient(downloaded, resources={"metadata": {"path": tmp_path}}).execute()


def test_appendices_are_lettered():
    assert ">A.2. </span>Markers" in source("book/appendices/notation.html")
    assert "Table D.1" in source("book/appendices/validation.html")
