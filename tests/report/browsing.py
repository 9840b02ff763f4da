"""Driving the page in Chromium as a user does."""

import json
import shlex
import time
from contextlib import contextmanager


@contextmanager
def opened(browser, root):
    """The page, which must log nothing and ask for nothing but itself."""
    browser.get("about:blank")
    browser.get_log("performance"), browser.get_log("browser")
    browser.get((root / "report.html").as_uri())
    address = browser.current_url
    yield
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    asked = {event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"}
    assert {url for url in asked if url.startswith(("file:", "http", "ws"))} == {address}
    assert browser.get_log("browser") == []


@contextmanager
def screen(browser, width, height):
    metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    try:
        yield
    finally:
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.03)


def find(browser, selector):
    return browser.find_element("css selector", selector)


def each(browser, selector, value):
    """A JavaScript expression of `node`, for each displayed element that fits."""
    nodes = "[...document.querySelectorAll(arguments[0])].filter(node => node.checkVisibility())"
    return browser.execute_script(f"return {nodes}.map(node => {value})", selector)


def click(browser, selector):
    browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", element := find(browser, selector))
    element.click()


def press(browser, *keys):
    """Keys by their names in Selenium's `Keys`, or as characters."""
    from selenium.webdriver import ActionChains, Keys

    ActionChains(browser, duration=0).send_keys(*(getattr(Keys, key, key) for key in keys)).perform()


def close_viewer(browser):
    press(browser, "ESCAPE")
    until(lambda: browser.execute_script("return !history.state.state.viewer && document.activeElement.dataset.image"))


def listed(browser):
    return each(browser, "#cards .pick", "node.dataset.id")


def vetoed(browser):
    return each(browser, "#cards [aria-pressed=true]", "node.dataset.veto")


def veto(browser, image):
    click(browser, f"[data-id='{image}'] .veto")


def command(browser, selector):
    """The arguments of a command on the page."""
    program, *arguments = shlex.split(find(browser, selector).text)
    assert program == "curate"
    return arguments


def saved_vetoes(browser, home):
    """Presses "Save the list". Returns the arguments of the command that the page then shows."""
    downloads = {"behavior": "allow", "downloadPath": str(home / "Downloads")}
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", downloads)
    click(browser, "#save")
    *arguments, path = command(browser, "#command")
    saved = home / path.removeprefix("~/")
    until(lambda: saved.exists() and saved.stat().st_size)
    return [*arguments, saved]
