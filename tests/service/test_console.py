import json
import os
import shutil
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from testbed.processes import Service, by_id

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        program = shutil.which("chromium") or shutil.which("chromium-browser")
        browser = playwright.chromium.launch(executable_path=program, args=OFFLINE)
        expect.set_options(timeout=30_000)
        yield browser.new_page()
        browser.close()


def shown(page):
    return [row.split("\n") for row in page.locator("summary").all_inner_texts()]


def test_the_console_ranks_and_re_ranks(page, service):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(service.url)
    expect(page.locator("summary")).to_have_count(5)
    expect(page.locator("#summary")).to_contain_text("Version 1")
    expect(page.locator("details[open]")).to_contain_text("history x item_id")
    expected = by_id(service.score(service.client.get("/model").json()["example_request"]))
    assert {item: float(score) for item, score in shown(page)} == pytest.approx(expected, abs=1e-3)

    before = page.locator("#ranking").text_content()
    page.get_by_label("country").fill("JP")
    expect(page.locator("#ranking")).not_to_have_text(before)

    markup = "<img src=x onerror=alert(1)>'"
    page.get_by_label("item_id").first.fill(markup)
    expect(page.locator("#ranking")).to_contain_text(markup)
    assert page.locator("img").count() == 0

    page.get_by_label("age", exact=True).fill("old")
    expect(page.get_by_role("alert")).to_contain_text('"old" is not a number')
    assert all(url.startswith(service.url) for url in requested)
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_console_asks_for_the_key_and_copies_a_working_request(page, shared_store):
    with Service(shared_store, key="sesame") as service:
        page.goto(service.url)
        for key in ("wrong", "sesame"):
            page.get_by_label("API key").fill(key)
            page.get_by_role("button", name="Connect").click()
            expect(page.get_by_role("alert")).to_be_visible(visible=key == "wrong")
        page.get_by_label("item_id").first.fill("it's $(x)")
        expect(page.locator("#ranking")).to_contain_text("it's")
        page.get_by_role("button", name="Copy as curl").click()
        command = page.locator("#curl").inner_text()
        assert "sesame" not in command
        answer = subprocess.check_output(
            ["sh", "-c", command], env=os.environ | {"WIDERANK_API_KEY": "sesame", "no_proxy": "*"}
        )
        assert list(by_id(json.loads(answer))) == [item for item, _ in shown(page)]
        with page.expect_popup() as popup:
            page.get_by_role("link", name="Model report").click()
        expect(popup.value.locator("body")).to_contain_text("Learning curve")
