"""The console in headless Chromium."""

import csv
import shutil

import pytest
from playwright.sync_api import expect

from tests.drawing import encode, shapes
from tests.servers import browser_page
from tests.serving import bearer, metric, post, service_in_process, wait_until
from tests.test_reload import second  # noqa: F401

HTML = "<img src=x onerror=alert(1)><script>alert(2)</script>"


@pytest.fixture
def client(configure, trained, tmp_path):
    store = shutil.copytree(trained.store_dir, tmp_path / "store")
    keys = {"api_keys": "app:plain", "admin_keys": "ops:boss"}
    with service_in_process(configure(model_store=store, records="images", audit_rate=1, **keys)) as client:
        client.headers.update(bearer("boss"))
        yield client


def sign_in(page, client, key):
    page.goto(str(client.base_url))
    expect(page.get_by_label("API key")).to_be_focused()
    page.keyboard.type(key)
    page.keyboard.press("Enter")


def tab_to(page, target):
    for _ in range(30):
        if target.evaluate("node => node === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail("The keyboard does not reach it.")


def press(page, role, name):
    tab_to(page, page.get_by_role(role, name=name, exact=True).first)
    page.keyboard.press("Enter")


def test_ask_verify_and_review_by_keyboard_on_a_phone(client, tmp_path):
    replies = ((seed, post(client, encode(shapes(seed)), HTML, verify="full").json()) for seed in range(20))
    seed, expected = next(each for each in replies if each[1]["verification"]["changed"])
    shapes(seed).save(tmp_path / "a.tiff")
    with browser_page(viewport={"width": 360, "height": 700}) as page:
        sign_in(page, client, "plain")
        tab_to(page, page.locator("#image"))
        page.locator("#image").set_input_files(tmp_path / "a.tiff")
        expect(page.locator("#preview")).to_be_visible()
        page.keyboard.press("Tab")
        page.keyboard.type(HTML)
        press(page, "button", "Verify fully")
        expect(page.locator("figure")).to_have_count(14)
        expect(page.locator("#result")).to_contain_text("survives harmless changes to the image is 0%")
        assert page.inner_text("#result .answer") == expected["answer"]
        marked = page.locator("figure.changed strong").all_inner_texts()
        assert [name.replace(" ", "_") for name in marked] == list(expected["verification"]["changed"])
        assert page.evaluate("document.documentElement.scrollWidth") == 360

        press(page, "link", "Review")
        expect(page.locator("#queue .question")).to_have_text([HTML])
        expect(page.locator("#queue img")).to_have_js_property("naturalWidth", 64)
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        page.get_by_label("Note").fill("=wrong")
        press(page, "button", "It is wrong")
        expect(page.locator("#queue")).to_have_text("Nothing waits for review.")
        with page.expect_download() as download:
            press(page, "button", "Export the feedback")
        [row] = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
        assert (row["question"], row["feedback"]) == (HTML, '{"correct": false, "note": "=wrong"}')
        assert all(url.removeprefix("blob:").startswith(str(client.base_url)) for url in page.requested)


def test_dropped_file_errors_rates_and_probe_versions(client, second):  # noqa: F811
    for seed in range(6):
        post(client, encode(shapes(seed)), "Any water")
    wait_until(lambda: metric(client.get("/metrics"), "audits_total", outcome="finished") == 6)
    with browser_page() as page:
        sign_in(page, client, "wrong")
        expect(page.get_by_role("alert")).to_have_text("The API key is not valid.")
        page.keyboard.type("boss\n")
        dropped = "() => { const made = new DataTransfer(); made.items.add(new File(['%PDF'], 'a.pdf')); return made }"
        page.dispatch_event("#drop", "drop", {"dataTransfer": page.evaluate_handle(dropped)})
        expect(page.get_by_role("alert")).to_contain_text("is a PDF")

        press(page, "link", "Rates")
        expect(page.locator("#trend h3")).to_have_text("What the scores say of 6 answers")
        expect(page.locator("#trend circle")).to_have_count(3)
        expect(page.locator("#truth h3")).to_have_text("What 6 audits measured")
        press(page, "link", "Probes")
        expect(page.locator("#versions article").first).to_contain_text("On 6 audits of 6 images")
        press(page, "button", "Promote")
        expect(page.locator("#versions h3").first).to_have_text(f"{second} serves")
        assert client.monitor.probe_version == second
        press(page, "button", "Roll back")
        expect(page.locator("#versions h3").last).to_have_text(second)
