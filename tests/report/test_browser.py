import json
import shlex
import time
from contextlib import contextmanager

import numpy as np

import curate
from tests.pictures import column
from tests.report.helpers import LABEL, MARKUP


@contextmanager
def opened(browser, root):
    """The page, which must log nothing and ask for nothing but itself."""
    address = (root / "report.html").as_uri()
    browser.get("about:blank")
    browser.get_log("performance"), browser.get_log("browser")
    browser.get(address)
    yield
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    asked = {event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"}
    assert {url for url in asked if not url.startswith("data:")} == {browser.current_url.partition("#")[0]}
    assert browser.get_log("browser") == []


def find(browser, selector):
    return browser.find_element("css selector", selector)


def click(browser, selector):
    browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", element := find(browser, selector))
    element.click()


def listed(browser):
    return browser.execute_script("return [...document.querySelectorAll('#cards .pick')].map(card => card.dataset.id)")


def test_picks_are_sorted_and_filtered(browser, mixed):
    ids, proximity, concepts = (column(mixed, name) for name in ("id", "proximity", "concept"))
    with opened(browser, mixed):
        assert listed(browser) == ids
        assert browser.execute_script(
            "return [...document.querySelectorAll('main img')].every(image => [40, 48].includes(image.naturalWidth))"
        )
        click(browser, "#sort [value=seed_similarity]")
        likeness = dict(zip(ids, column(mixed, "seed_similarity"), strict=True))
        order = listed(browser)
        assert order != ids and sorted(order) == sorted(ids)
        assert (np.diff([likeness[image] for image in order]) <= 1e-3).all()
        click(browser, "#reverse")
        assert listed(browser) == order[::-1]
        concept = int(find(browser, "[data-concept]").get_attribute("data-concept"))
        click(browser, "[data-concept]")
        fits = zip(ids, concepts, column(mixed, "on_target"), strict=True)
        assert set(listed(browser)) == {image for image, number, on_target in fits if on_target and number == concept}
        click(browser, "#filter [value=all]")
        find(browser, "#search").send_keys(column(mixed, "member")[3].upper())
        assert listed(browser) == [ids[3]]
        assert f"{proximity[3]:.2f}" in find(browser, ".scores").text


def test_the_saved_vetoes_and_the_shown_command_replace_those_picks(browser, copied, cli, tmp_path):
    assert cli("report", copied).returncode == 0
    before = column(copied, "id")
    downloads = tmp_path / "Downloads"
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(downloads)})
    with opened(browser, copied):
        assert not find(browser, "#veto").is_displayed()
        for rank in (0, 2, 5, 2):
            click(browser, f"[data-id='{before[rank]}'] input")
        browser.refresh()
        click(browser, "#filter [value=unticked]")
        assert listed(browser) == [before[0], before[5]]
        click(browser, "#save")
        _, *command, path = shlex.split(find(browser, "#command").text)
        saved, deadline = tmp_path / path.removeprefix("~/"), time.monotonic() + 30
        while not (saved.exists() and saved.stat().st_size) and time.monotonic() < deadline:
            time.sleep(0.05)
        click(browser, "#restore")
        assert listed(browser) == []
    assert cli(*command, saved).returncode == 0
    after = column(copied, "id")
    assert len(after) == len(before) and set(before) - set(after) == {before[0], before[5]}
    with opened(browser, copied):
        assert listed(browser) == after
        assert len(browser.find_elements("css selector", "#vetoed-images img")) == 2


def test_names_and_labels_stay_text(browser, copied, cli):
    assert cli("select", copied, "--budget", 100, "--strategy", "random").returncode == 0
    with opened(browser, copied):
        assert len(listed(browser)) == 24
        click(browser, "#more")
        assert listed(browser) == column(copied, "id")
        find(browser, "#search").send_keys("onerror")
        assert find(browser, ".pick .name").text == f"pool/{MARKUP}"
        assert LABEL in find(browser, ".concepts").text
        assert browser.find_elements("css selector", "img[src=x], [onerror], #label") == []


def test_a_page_without_pictures_or_picks_fits_a_phone(browser, mixed, tmp_path):
    rng = np.random.default_rng(0)
    for name, count in (("seed", 30), ("pool", 60)):
        np.save(tmp_path / f"{name}.npy", rng.normal(size=(count, 16)))
    curate.run(tmp_path / "seed.npy", tmp_path / "pool.npy", 5, tmp_path / "run", strategy=lambda *_: [])
    phone = {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    try:
        for root, text in ((tmp_path / "run", "Nothing was picked."), (mixed, "nearest seed image")):
            with opened(browser, root):
                assert text in find(browser, "#picks").text
                assert browser.execute_script("return document.documentElement.scrollWidth") <= 360
    finally:
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
