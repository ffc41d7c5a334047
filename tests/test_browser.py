"""The report and JupyterLab, in a real browser."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

from tiny import ROOT, easyfirst, make_notebook, make_study_file, simulate, wait_until

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium"),
]
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


KINDS = {
    "votes": (
        {"readers": 3, "classes": ("benign", "a_very_long_name_" * 3)},
        {"split": None, "site": "site", "external": "far"},
        ["01_data_stats", "03_controls", "06_pathologist_kappa", "09_verdict", "10_hard_cases"],
    ),
    "a baseline alone, of twelve classes": (
        {"classes": [f"grade {k}" for k in range(12)]},
        {"votes": None, "label": "label"},
        ["01_data_stats", "02_agreement_curriculum", "06_pathologist_kappa", "09_verdict"],
    ),
}
CLIPPED = """() => [...document.querySelectorAll('table, img, p, pre')]
    .filter(each => each.getBoundingClientRect().right > document.documentElement.clientWidth + 1)
    .map(each => each.outerHTML.slice(0, 200))"""


@pytest.fixture(scope="module", params=KINDS)
def report(request, tmp_path_factory):
    folder, (options, data, notebooks) = tmp_path_factory.mktemp("report"), KINDS[request.param]
    table = simulate(folder, 288, **options)
    table["site"] = ["near"] * 240 + ["far"] * 48
    training = {"epochs": 2, "batch_size": 64, "learning_rate": 0.01, "augment": "none"}
    settings = {"notebooks": notebooks, "private": True, "note": "A note.", "training": training}
    easyfirst("run", make_study_file(folder, table, data, **settings), "--out", folder / "out")
    return (folder / "out" / "report.html").as_uri()


def opened(browser, report, width):
    page = browser.new_page(viewport={"width": width, "height": 844})
    page.goto(report)
    return page


@pytest.mark.parametrize("width", [390, 1280])
def test_the_report_opens_with_the_answer_and_fits_the_screen(browser, report, width):
    page = opened(browser, report, width)
    expect(page.locator(".answer").first).to_be_in_viewport(ratio=1)
    expect(page.locator(".answer").first).to_contain_text("AUC")
    assert not re.search(r"vanilla|random_by|No arm", page.locator("header").inner_text())
    for each in page.locator("img").all():
        box = each.bounding_box()
        assert box["x"] + box["width"] <= width
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_nothing_is_clipped_on_a4(browser, report):
    page = opened(browser, report, round((210 - 2 * 16) / 25.4 * 96))
    page.emulate_media(media="print")
    assert page.evaluate(CLIPPED) == []


def test_no_section_is_empty_nothing_is_said_twice_and_each_link_leads_to_a_notebook(
    browser, report
):
    page = opened(browser, report, 1280)
    assert not page.locator("h2:last-child, h2 + h2, p:empty").count()
    text = page.locator("main").inner_text()
    assert not re.search(r"scan0|Next:|next cell|left out, because|`|[+-]0\.0+\b|\b1 seeds", text)
    prose = " ".join(page.locator("main p:not(.answer)").all_inner_texts())
    sentences = [each for each in re.split(r"(?<=\.) ", prose) if len(each) > 40]
    assert [each for each in set(sentences) if sentences.count(each) > 1] == []
    links = [each.evaluate("link => link.href") for each in page.locator("a").all()]
    assert links and all(Path(unquote(link.removeprefix("file://"))).is_file() for link in links)


@pytest.mark.parametrize(
    "study", re.findall(r"!/outputs/([\w-]+)/\n", (ROOT / ".gitignore").read_text())
)
def test_a_published_report_fits_a_phone_and_eight_pages(browser, study):
    page = opened(browser, (ROOT / "outputs" / study / "report.html").as_uri(), 390)
    assert page.evaluate(CLIPPED) == []
    assert 1 < len(re.findall(rb"/Type /Page\b", page.pdf(prefer_css_page_size=True))) <= 8


@pytest.fixture(scope="module")
def lab(browser, tmp_path_factory):
    """`make lab`, in a copy of the checkout."""
    home = tmp_path_factory.mktemp("lab")
    for name in ("notebooks", "docs", "params", ".jupyter"):
        shutil.copytree(ROOT / name, home / name)
    shutil.copy(ROOT / "Makefile", home)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = (
        f"--no-browser --allow-root --ip=127.0.0.1 --port={port} --IdentityProvider.token=test"
    )
    options += " --LabApp.expose_app_in_browser=True"
    options += " --LabApp.news_url= --LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"
    own = {
        f"JUPYTER{name}_DIR": str(home / "state" / name)
        for name in ("_CONFIG", "_RUNTIME", "LAB_WORKSPACES")
    }
    (home / ".venv").symlink_to(sys.prefix)
    command = ["make", "--old-file=env", "lab", f"LAB_OPTIONS={options}"]
    with (home / "log.txt").open("w") as log:
        server = subprocess.Popen(
            command, cwd=home, env=os.environ | own, stderr=log, start_new_session=True
        )
    wait_until(lambda: "is running at" in (home / "log.txt").read_text())

    def open_page(path=""):
        page = browser.new_page()
        page.goto(f"http://127.0.0.1:{port}/{path}?token=test{'&reset' * bool(path)}")
        return page

    yield home, open_page
    os.killpg(server.pid, signal.SIGTERM)
    server.wait()


# With no kernel, which would only slow the test and change the notebook.
OPEN_ALONE = """async path => {
    for (const widget of [...jupyterapp.shell.widgets('main')]) widget.dispose();
    const kernelPreference = {shouldStart: false, canStart: false};
    await jupyterapp.commands.execute('docmanager:open', {path, kernelPreference});
}"""


def test_every_link_in_a_notebook_leads_to_a_file_and_opens_in_jupyterlab(lab):
    links = {}
    for path in sorted(ROOT.glob("notebooks/*.ipynb"), reverse=True):
        cells = nbformat.read(path, 4).cells
        assert "docs/your-data.md" in cells[1].source
        for cell in (cell for cell in cells if cell.cell_type == "markdown"):
            for text, target in re.findall(r"\[([^]]+)\]\(([^)]+)\)", cell.source):
                assert (path.parent / target).is_file()
                links |= {target: (path.name, text)} if "docs/" in target else {}
    page = lab[1]()
    expect(page.get_by_role("heading", name="Start here")).to_be_visible()
    for target, (notebook, text) in links.items():
        page.evaluate(OPEN_ALONE, f"notebooks/{notebook}")
        link = page.locator(".jp-RenderedMarkdown a", has_text=text).first
        expect(page.locator(".jp-RenderedMarkdown h1").first).to_be_visible()
        while not link.count():  # only the cells in view are drawn
            page.locator(".jp-WindowedPanel-outer").last.evaluate("each => each.scrollBy(0, 400)")
            page.wait_for_timeout(100)
        link.click()
        title = (ROOT / "notebooks" / target).read_text().splitlines()[0].removeprefix("# ")
        expect(page.locator(".jp-MarkdownViewer h1")).to_contain_text(title)
    page.close()


SLOW_TRAINING = """
from pathlib import Path
import time

study.train("first", [Stage(train)])
step = study.trainer("first").step.__class__
usual = step.eager
step.eager = lambda *given: (time.sleep(0.5 * Path("hold").exists()), usual(*given))
study.train("mine", [Stage(train[:50]), Stage(train)], training={"epochs": 30})
"""


def test_a_training_cell_shows_a_bar_that_leaves_nothing_behind(lab):
    home, open_page = lab
    file = make_study_file(home, seeds=1)
    make_notebook(path := home / "mine.ipynb", SLOW_TRAINING)
    notebook = nbformat.read(path, 4)
    notebook.cells[0].source += f"\nparams = {file.name!r}"
    long = 'study.train("long", [Stage(train)], training={"epochs": 99})'
    after = f'print("before")\n{long}\nprint("after")'
    notebook.cells.append(nbformat.v4.new_code_cell(after))
    notebook.metadata.kernelspec.update(name="python3")
    nbformat.write(notebook, path)
    (home / "hold").touch()
    page = open_page("lab/workspaces/bar/tree/mine.ipynb")
    expect(page.get_by_text("| Idle")).to_be_visible()
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.locator(".lm-Menu [data-command='runmenu:run-all']").click()
    output = page.locator(".jp-OutputArea").nth(2)
    expect(output).to_contain_text(re.compile(r"\d+%\|.*\d left +mine, seed 0, stage 1"))
    (home / "hold").unlink()
    expect(page.locator(".jp-OutputArea").last).to_have_text(re.compile(r"^\s*before\s*after\s*$"))
    expect(output).to_have_text(re.compile(r"^\s*$"))
