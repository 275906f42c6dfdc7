"""The reports and the explorer, in a real Chromium."""

import os
import shutil
import subprocess
import sys

import pytest
from conftest import ROOT, free_port, wait_for
from playwright.sync_api import expect, sync_playwright

import ratchet as rt

SHIPPED = (ROOT / "reports/shipped.txt").read_text().split()
HOSTILE = "<script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\">"


@pytest.fixture(scope="module")
def browser():
    path = (
        shutil.which("chromium")
        or shutil.which("chromium-browser")
        or shutil.which("google-chrome")
    )
    if path is None:
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


def opened(browser, path, **options):
    """With the network blocked. Gives the page, and any errors or requests that it made."""
    page, faults = browser.new_context(offline=True, **options).new_page(), []
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", faults.append)
    page.on("request", lambda request: request.url != path.as_uri() and faults.append(request.url))
    page.goto(path.as_uri())
    return page, faults


@pytest.mark.parametrize("name", ["index", *SHIPPED])
def test_each_report_draws_its_charts_offline_and_fits_a_phone(browser, name):
    page, faults = opened(
        browser, ROOT / "reports" / f"{name}.html", viewport={"width": 390, "height": 800}
    )
    charts = page.locator("figure svg").all()
    assert charts and not faults
    for chart in charts:
        assert chart.bounding_box()["height"] > 40 and len(chart.get_attribute("aria-label")) > 20
        assert chart.locator("path > title").count()  # marks, with their tooltips
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


@pytest.mark.parametrize("name", SHIPPED)
def test_a_report_opens_with_its_verdict_and_folds_its_code(browser, name):
    page, _ = opened(browser, ROOT / "reports" / f"{name}.html")
    expect(page.locator(".finding").first).to_be_in_viewport()
    imports = page.locator("details.code", has_text="import ratchet")
    expect(imports.locator("pre")).to_be_hidden()
    imports.locator("summary").click()
    expect(imports.locator("pre")).to_be_visible()


@pytest.mark.parametrize("name", ["ab", "evidence", "commitment", "ablation"])
def test_a_reviewer_can_open_a_flipped_task(browser, name):
    page, _ = opened(
        browser, ROOT / "reports" / f"{name}.html", viewport={"width": 390, "height": 800}
    )
    draws = page.locator("details li", has_text="seed ").first
    expect(draws).to_be_hidden()
    for summary in draws.locator("xpath=ancestor::details/summary").all():
        summary.click()
    expect(draws.locator("code").first).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_a_reply_with_a_script_appears_as_text(browser, tmp_path):
    model = rt.TableModel({HOSTILE: 0.8, "4": 0.2})
    tasks = [rt.Task(f"{HOSTILE} {i}", answer="4") for i in range(12)]
    results = [
        rt.ab(model, tasks, calls=2, seeds=1),
        rt.run(model, tasks, {HOSTILE: "iid", "other": "rejection"}, calls=2),
        rt.peakedness(model, tasks),
        rt.distribution(model, tasks[0]),
        rt.commitment(model, tasks[:2], draws=2),
    ]
    for result in results:
        result.to_html(tmp_path / "r.html", HOSTILE)
        page, faults = opened(browser, tmp_path / "r.html", bypass_csp=True)
        assert HOSTILE in page.locator("main").text_content()
        assert (page.locator("script, img").count(), faults) == (0, [])


def test_refuting_an_answer_in_jupyterlab_changes_the_chart(browser, tmp_path):
    shutil.copytree(ROOT / "reports/draws/distribution", tmp_path / "reports/draws/distribution")
    shutil.copytree(ROOT / "notebooks", tmp_path / "notebooks")
    port = free_port()
    flags = [
        f"--port={port}",
        "--ip=127.0.0.1",
        "--no-browser",
        "--allow-root",
        "--IdentityProvider.token=t",
        "--expose-app-in-browser",
    ]
    flags += [
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    env = os.environ | {
        "JUPYTER_CONFIG_DIR": str(tmp_path / "config"),
        "JUPYTER_RUNTIME_DIR": str(tmp_path / "run"),
        "HF_HUB_OFFLINE": "1",
        "HF_HOME": str(tmp_path / "empty"),
    }
    with subprocess.Popen(
        [sys.executable, "-m", "jupyterlab", *flags],
        cwd=tmp_path,
        env=env,
        stderr=subprocess.DEVNULL,
    ) as lab:
        try:
            wait_for(f"http://127.0.0.1:{port}/api")
            page = browser.new_page(viewport={"width": 1400, "height": 1100})
            page.set_default_timeout(90_000)
            page.goto(f"http://127.0.0.1:{port}/lab/tree/notebooks/explore.ipynb?token=t")
            page.get_by_text("| Idle").wait_for()
            page.locator(".jp-CodeCell").first.click()
            for _ in range(3):
                page.evaluate("jupyterapp.commands.execute('notebook:run-cell-and-select-next')")
            chart = page.locator(".jupyter-widgets figure svg").first
            before = chart.text_content()
            page.locator("button[title=Refute]").first.click()
            expect(page.get_by_text("% of the mass. The next draw")).to_be_visible(timeout=30_000)
            expect(chart).not_to_have_text(before, timeout=30_000)
            page.locator("button[title=Restore]").click()
            expect(chart).to_have_text(before, timeout=30_000)
        finally:
            lab.terminate()
