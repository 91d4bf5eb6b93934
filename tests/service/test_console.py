import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from testbed.processes import Service, by_id, wait_for
from tests.support import SHOP, cli, live_shop_spec, train

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        program = shutil.which("chromium") or shutil.which("chromium-browser")
        browser = playwright.chromium.launch(executable_path=program, args=OFFLINE)
        expect.set_options(timeout=30_000)
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        errors = []
        context.on("weberror", lambda found: errors.append(found.error))
        yield context.new_page()
        assert not errors


def shown(page):
    """Each entry's score, by id, in the order of the ranking."""
    ids, scores = (page.locator(f"#ranking .{part}").all_inner_texts() for part in ("id", "score"))
    return dict(zip(ids, map(float, scores), strict=True))


def opened(page, service):
    page.goto(service.url)
    expect(page.locator("#ranking li")).to_have_count(5)


def field(page, name):
    return page.get_by_role("textbox", name=name, exact=True).first


def connect(page, key):
    page.get_by_label("API key").fill(key)
    page.get_by_role("button", name="Connect").click()


def report_of(page):
    with page.expect_popup() as popup:
        page.get_by_role("link", name="Model report").click()
    return popup.value


def test_it_ranks_and_shows_what_an_edit_changed(page, service):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    opened(page, service)
    example = service.client.get("/model").json()["example_request"]
    assert shown(page) == pytest.approx(by_id(service.score(example)), abs=1e-3)
    expect(page.locator("details[open] > .features .term")).to_have_count(10)

    field(page, "item_id").fill("i55")
    (stored,) = service.score(example | {"candidates": ["i55"], "explain": True})["scores"]
    expect(field(page, "brand")).to_have_attribute("placeholder", stored["explanation"]["stored"]["brand"])
    before = shown(page)
    assert before["i55"] == pytest.approx(stored["score"], abs=1e-3)

    field(page, "price").press_sequentially("9000", delay=150)
    changed = service.score(example | {"candidates": [{"id": "i55", "features": {"price": 9000}}]})
    gain = f"{by_id(changed)['i55'] - stored['score']:+.3f}".replace("-", "\N{MINUS SIGN}")
    expect(page.locator("[data-id=i55] > summary .change")).to_contain_text(gain)

    markup = "<img src=x onerror=alert(1)>'"
    field(page, "item_id").fill(markup)
    expect(page.locator("#ranking")).to_contain_text(markup)
    assert page.locator("img").count() == 0
    assert all(url.startswith(service.url) for url in requested)


def test_values_that_the_model_cannot_use_are_marked(page, service):
    opened(page, service)
    expect(page.locator("#context")).not_to_contain_text("unknown")
    field(page, "country").fill("de")
    field(page, "history").fill("i6,i8")
    expect(page.locator("#context .unknown:not(:empty)")).to_have_text(
        ["unknown; mind the case", "unknown; separate with |"]
    )
    field(page, "price").fill("13,54")
    expect(page.get_by_role("alert")).to_contain_text("decimal point")
    expect(page.get_by_role("alert")).not_to_contain_text("data.decimal")


def test_on_a_phone_the_ranking_stays_in_view_and_nothing_overflows(page, service):
    page.set_viewport_size({"width": 320, "height": 640})
    opened(page, service)
    (last := page.get_by_role("textbox", name="price").last).fill("5")
    expect(page.locator("#ranking li").last).to_be_in_viewport()
    last.click()
    for path in ("", "#status", "report"):
        page.goto(f"{service.url}/{path}")
        expect(page.locator("table:visible, #ranking li").first).to_be_attached()
        assert page.evaluate("document.documentElement.scrollWidth") == 320


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_links_have_contrast(page, service, scheme):
    page.emulate_media(color_scheme=scheme)
    opened(page, service)

    def luminance(selector, style):
        colour = page.locator(selector).first.evaluate(f"(found) => getComputedStyle(found).{style}")
        shares = np.array(re.findall(r"\d+", colour), float) / 255
        return shares**2.2 @ [0.2126, 0.7152, 0.0722] + 0.05

    dark, light = sorted([luminance("nav a", "color"), luminance("#request input", "backgroundColor")])
    assert light / dark > 4.5


@pytest.mark.parametrize("key", [None, "sesame"])
def test_the_header_the_report_and_the_status_follow_a_promotion(page, store, key):
    with Service(store, key=key) as service:
        page.goto(service.url)
        if key:
            connect(page, key)
        expect(page.locator("#summary")).to_contain_text("Version 1")
        expect((earlier := report_of(page)).locator("h1")).to_contain_text("version 1")
        cli("promote", 2, "--store", store)
        expect(page.locator("#summary")).to_contain_text("Version 2")
        expect(report_of(page).locator("h1")).to_contain_text("version 2")
        earlier.reload()
        expect(earlier.locator("h1")).to_contain_text("version 2")

        field(page, "country").fill("Atlantis")
        cli("experiment", "start", 1, "--by", "user_id", "--store", store)
        page.get_by_role("link", name="Status").click()
        expect(page.locator("#experiment")).to_contain_text("10.0% of user_id values get version 1")
        expect(page.locator("#versions tr").nth(1)).to_contain_text(
            re.compile("live(passed|refused) against version 1")
        )
        expect(page.locator("#drift tr", has_text="country")).to_contain_text("▲")


def test_the_key_and_the_form_last_for_the_tab(page, shared_store):
    with Service(shared_store, key="sesame") as service:
        page.goto(service.url)
        connect(page, "\N{LEFT DOUBLE QUOTATION MARK}sesame")
        expect(page.get_by_role("alert")).to_contain_text("curly quote")
        connect(page, "sesame")
        field(page, "item_id").fill("it's $(x)")
        page.get_by_role("link", name="HTTP reference").click()
        page.get_by_text("Rank candidates for one context").click()
        expect(page.locator(".opblock-body")).to_contain_text('"country"')
        page.go_back()
        page.reload()
        expect(page.locator("#ranking")).to_contain_text("it's")
        page.get_by_role("button", name="Copy as curl").click()
        command = page.locator("#curl").inner_text()
        assert "sesame" not in command
        answer = subprocess.check_output(
            ["sh", "-c", command], env=os.environ | {"WIDERANK_API_KEY": "sesame", "no_proxy": "*"}
        )
        assert list(by_id(json.loads(answer)).values()) == pytest.approx(list(shown(page).values()), abs=1e-3)

        page.evaluate("sessionStorage.clear()")
        page.goto(f"{service.url}/docs")
        page.get_by_role("button", name="Authorize", exact=True).click()
        page.locator(".auth-container", has_not_text="admin").get_by_role("textbox").fill("sesame")
        with page.expect_response(lambda response: "country" in response.text()):
            page.keyboard.press("Enter")


def test_it_says_what_to_run_and_what_is_not_current(page, shared_store, tmp_path):
    with Service(tmp_path / "later", "--shuffle-share", 1, ready=False) as service:
        page.goto(service.url)
        expect(page.get_by_role("alert")).to_contain_text("widerank train")
        shutil.copytree(shared_store, tmp_path / "draft").rename(tmp_path / "later")
        expect(page.locator("#marks")).to_contain_text("Shuffled")
        expect(page.get_by_label("Let me send clicks")).to_be_hidden()
        (worker,) = service.workers()
        worker.suspend()
        field(page, "age").fill("77")
        expect(page.locator("#ranking")).to_have_class("stale")
        worker.resume()
        expect(page.locator("#ranking")).not_to_have_class("stale")
        for is_offline in (True, False):
            page.context.set_offline(is_offline)
            expect(page.get_by_role("alert")).to_be_visible(visible=is_offline)


def test_a_click_moves_the_live_features(page, redis, tmp_path):
    train(tmp_path / "m", live_shop_spec(tmp_path), SHOP.log(4000))
    with Service(tmp_path / "m", "--log-dir", tmp_path / "logs", "--redis-url", redis.url) as service:
        opened(page, service)
        expect(field(page, "country")).to_have_attribute("placeholder", "profile")
        field(page, "user_id").fill("newcomer")
        expect(field(page, "recent")).to_have_attribute("placeholder", "0 so far")
        expect(page.locator("#ranking button")).to_have_count(0)
        page.get_by_label("Let me send clicks").check()
        page.locator("#ranking button").last.click()
        shown = page.locator("#ranking button").count()
        expect(field(page, "activity")).to_have_attribute("placeholder", f"1 of {shown}")
        redis.kill()
        field(page, "age").fill("77")
        expect(page.locator("#marks")).to_contain_text("Degraded")


def test_an_admitted_page_s_beacon_is_stored(page, service, shared_store, tmp_path):
    with Service(shared_store, "--log-dir", tmp_path / "logs", "--allowed-host", "localhost") as logging:
        page.goto(f"http://localhost:{service.port}/healthz")
        event = json.dumps({"request_id": "r", "id": "i1", "event": "click"})
        send = "([url, body]) => navigator.sendBeacon(url, new Blob([body], {type: 'application/json'}))"
        assert page.evaluate(send, [f"{logging.url}/feedback", event])
        wait_for(lambda: logging.metric("widerank_feedback_events_total") == 1, 20)


def test_the_reference_sends_requests_under_a_proxy_s_prefix(page, service):
    def forward(route):
        route.fulfill(response=route.fetch(url=route.request.url.replace("/prefix", "")))

    page.route("**/prefix/**", forward)
    page.goto(f"{service.url}/prefix/docs")
    page.get_by_text("Whether the process runs").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".request-url")).to_contain_text(f"{service.url}/prefix/healthz")
