"""Labelling in Chromium, against a real server."""

import json
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

import curate
from curate.runfolder.answers import NOT_MINE, class_names, record_answers
from curate.runfolder.record import Run
from curate.storage.lock import locked
from tests.pictures import column
from tests.report.browsing import click, close_viewer, each, find, listed, press, screen, until
from tests.report.helpers import LABEL
from tests.report.serving import page_data, served, stored

CLASSES = [LABEL, "heron", "wren"]


@pytest.fixture
def run(many, tmp_path):
    return shutil.copytree(many, tmp_path / "run")


def visit(browser, link):
    browser.get("about:blank")
    browser.get_log("performance"), browser.get_log("browser")
    browser.get(link)
    until(lambda: listed(browser) and text(browser, "#answered"))


@contextmanager
def reviewing(browser, root):
    """The served page, which must log nothing and ask no other server."""
    with served(root) as link:
        visit(browser, link)
        yield link
        events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
        asked = {
            event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"
        }
        assert all(url.startswith((link.rsplit("/", 2)[0], "data:")) for url in asked)
        assert browser.get_log("browser") == []
        browser.get("about:blank")


@contextmanager
def command(root):
    """`curate review` as a process, and the link that it prints."""
    with subprocess.Popen([sys.executable, "-m", "curate_cli", "review", root], stdout=subprocess.PIPE) as process:
        try:
            yield process, process.stdout.readline().decode().strip()
        finally:
            process.kill()


def text(browser, selector):
    return browser.execute_script("return document.querySelector(arguments[0])?.textContent", selector)


def start_labelling(browser):
    click(browser, "#start")
    until(lambda: find(browser, "#viewer").is_displayed())


def saved(browser, count):
    until(lambda: text(browser, "#answered").startswith(f"{count:,} of") and text(browser, "#saved") == "All saved")


def shown_answers(browser):
    pressed = each(browser, "#cards [aria-pressed=true]", "[node.closest('.pick').dataset.id, node.textContent]")
    return {image: NOT_MINE if words == "Not mine" else words.removeprefix("✓ ") for image, words in pressed}


def test_twenty_answers_by_keyboard_outlast_a_killed_server(browser, run):
    ids, suggested = column(run, "id"), column(run, "suggested_label")
    keys = "a1n2a3aan1" * 2
    meaning = {"n": NOT_MINE} | dict(zip("123", CLASSES, strict=True))
    expected = {ids[rank]: meaning.get(key, suggested[rank]) for rank, key in enumerate(keys)}
    with command(run) as (process, link):
        visit(browser, link)
        start_labelling(browser)
        press(browser, *keys)
        saved(browser, 20)
        process.kill()
        until(lambda: "has stopped" in find(browser, "#labelling .trouble").text)
        press(browser, "n")
        assert text(browser, "#viewer-title") == "Pick #21" and text(browser, "#given") == ""
    with reviewing(browser, run):
        assert shown_answers(browser) == expected == stored(run)
        start_labelling(browser)
        assert text(browser, "#viewer-title") == "Pick #21"


def test_classes_are_found_and_added_and_answers_undone(browser, run):
    ids = column(run, "id")
    with reviewing(browser, run):
        start_labelling(browser)
        press(browser, *"cWR", "ENTER", *"clittle egret", "ENTER")
        saved(browser, 2)
        press(browser, "4", *"cherron", "ENTER")
        until(lambda: text(browser, "#last-answer") == "Did you mean heron?")
        press(browser, "ENTER", *"cNot Mine", "ENTER", "1", "2", "u", "u")
        until(lambda: text(browser, "#last-answer") == "Undid the answer to #6.")
        saved(browser, 5)
        assert text(browser, "#viewer-title") == "Pick #6"
        assert stored(run) == dict(zip(ids, ["wren", "little egret", "little egret", "heron", NOT_MINE], strict=False))
        press(browser, *"cherron", "ENTER")
        until(lambda: text(browser, "#last-answer") == "Did you mean heron?")
        press(browser, "ARROW_DOWN", "ENTER", "ARROW_LEFT", "ARROW_LEFT", "DELETE")
        until(lambda: stored(run).get(ids[5]) == "herron" and ids[4] not in stored(run))
        assert browser.find_elements("css selector", "img[src=x], [onerror], #label") == []
        assert each(browser, "#choices button", "node.lastChild.textContent") == [*CLASSES, "little egret", "herron"]


def test_quick_keys_meet_their_own_picks_where_the_next_must_be_fetched(browser, run):
    ids = column(run, "id")
    with reviewing(browser, run):
        start_labelling(browser)
        keys = [{"key": key} for key in ["ArrowRight"] * 46 + list("1231")] + [{"key": "n", "repeat": True}]
        send = "document.body.dispatchEvent(new KeyboardEvent('keydown', {...key, bubbles: true}))"
        browser.execute_script(f"for (const key of arguments[0]) {send}", keys)
        saved(browser, 4)
        assert stored(run) == dict(zip(ids[46:50], [*CLASSES, LABEL], strict=True))


def test_a_group_is_answered_at_once_but_for_its_exceptions(browser, run):
    suggested = dict(zip(column(run, "id"), column(run, "suggested_label"), strict=True))
    herons = [image for image, label in suggested.items() if label == "heron"]
    with reviewing(browser, run):
        click(browser, "#filter [value='suggested:heron']")
        until(lambda: listed(browser) == herons[:24])
        if len(herons) > 24:
            click(browser, "#more")
        until(lambda: listed(browser) == herons)
        click(browser, ".pick .veto")
        click(browser, "#group-accept")
        saved(browser, len(herons))
        group = dict.fromkeys(herons, "heron") | {herons[0]: NOT_MINE}
        assert stored(run) == group == shown_answers(browser)
        click(browser, "#filter [value=all]")
        until(lambda: find(browser, "#group").is_displayed())
        find(browser, "#group-class").send_keys("Wren")
        click(browser, "#group-label")
        from selenium.webdriver.support.expected_conditions import alert_is_present

        until(lambda: alert_is_present()(browser))
        assert "has not shown you" in browser.switch_to.alert.text
        browser.switch_to.alert.accept()
        saved(browser, len(suggested))
        assert stored(run) == dict.fromkeys(suggested, "wren") | group
        click(browser, "#undo")
        saved(browser, len(herons))
        assert stored(run) == group


def test_two_tabs_see_and_keep_each_others_answers(browser, run):
    ids = column(run, "id")
    with reviewing(browser, run) as link:
        first = browser.current_window_handle
        browser.switch_to.new_window("tab")
        second = browser.current_window_handle
        try:
            visit(browser, link)
            for count, tab in enumerate((first, second, first, second)):
                browser.switch_to.window(tab)
                until(lambda count=count: list(shown_answers(browser)) == ids[:count])
                click(browser, f"[data-id='{ids[count]}'] .veto")
                saved(browser, count + 1)
            click(browser, "#undo")
            saved(browser, 3)
        finally:
            browser.switch_to.window(second)
            browser.close()
            browser.switch_to.window(first)
        until(lambda: shown_answers(browser) == dict.fromkeys(ids[:3], NOT_MINE) == stored(run))


def test_an_answer_waits_while_another_command_has_the_run(browser, run):
    with served(run) as link:
        visit(browser, link)
        with locked(str(run)):
            click(browser, ".pick .veto")
            until(lambda: "Not saved yet: 1 of your answers. Another curate" in find(browser, "#progress").text)
        saved(browser, 1)
        assert stored(run) == {column(run, "id")[0]: NOT_MINE}
        browser.get("about:blank")


def test_one_button_picks_the_next_round_and_opens_it(browser, copied):
    following = copied.with_name(f"{copied.name}-round-2")
    with reviewing(browser, copied) as link:
        start_labelling(browser)
        press(browser, "a", "n", *"cegret", "ENTER")
        saved(browser, 3)
        close_viewer(browser)
        find(browser, "#budget").clear()
        find(browser, "#budget").send_keys("5")
        click(browser, "#next-round")
        until(lambda: browser.current_url != link and text(browser, "#answered") == "0 of 5 answered")
        picks = column(following, "id")
        until(lambda: listed(browser) == picks)
        assert not set(picks) & set(column(copied, "id")) and "egret" in class_names(Run.read(str(following)))
        click(browser, ".pick .veto")
        saved(browser, 1)
        assert stored(following) == {picks[0]: NOT_MINE} and len(stored(copied)) == 3
        visit(browser, link)
        assert text(browser, "#next-round") == "Open the next round"
        click(browser, "#next-round")
        until(lambda: text(browser, "#answered") == "1 of 5 answered")
        assert column(following, "id") == picks


@pytest.mark.parametrize("width", [320, 390])
def test_picks_can_be_labelled_on_a_phone(browser, copied, width):
    def outside(selector):
        edges = f"(({{right, bottom}}) => right > {width} || bottom > 700)(node.getBoundingClientRect())"
        return [each for each in each(browser, selector, f"{edges} && node.outerHTML") if each]

    with screen(browser, width, 700), reviewing(browser, copied):
        assert browser.execute_script("return document.documentElement.scrollWidth") <= width
        assert outside("#progress *") == [] and find(browser, "#progress").size["height"] < 140
        start_labelling(browser)
        assert outside("#labelling .line *, #large") == []
        assert find(browser, "#large").rect["y"] + 0.8 * width < find(browser, "#labelling").rect["y"]
        for button in ("#accept", "#not-mine", "[data-choice='1']"):
            find(browser, button).click()
        saved(browser, 3)
        expected = [column(copied, "suggested_label")[0], NOT_MINE, "heron"]
        assert stored(copied) == dict(zip(column(copied, "id"), expected, strict=False))


def test_a_page_of_50000_picks_fetches_only_what_it_shows(browser, tmp_path):
    rng = np.random.default_rng(0)
    for name, count in (("seed", 40), ("pool", 50_000)):
        np.save(tmp_path / f"{name}.npy", rng.normal(size=(count, 16)))
    root = tmp_path / "run"
    settings = {"filter.duplicates": False}
    curate.run(tmp_path / "seed.npy", tmp_path / "pool.npy", 50_000, root, strategy="random", settings=settings)
    ids = column(root, "id")
    record_answers(Run.read(str(root)), dict.fromkeys(ids[:40_000], "heron"))
    with reviewing(browser, root):
        assert listed(browser) == ids[:24] and text(browser, "#answered") == "40,000 of 50,000 answered"
        click(browser, "#reverse")
        until(lambda: listed(browser) == ids[:-25:-1])
        find(browser, "#search").send_keys(ids[31_234])
        until(lambda: shown_answers(browser) == {ids[31_234]: "heron"})
        start_labelling(browser)
        press(browser, "n", "1")
        saved(browser, 40_002)
        assert [stored(root)[image] for image in ids[-2:]] == ["heron", NOT_MINE]
        sizes = "return performance.getEntriesByType(arguments[0]).map(entry => entry.decodedBodySize)"
        assert sum(browser.execute_script(sizes, "navigation")) < 1_500_000
        assert max(browser.execute_script(sizes, "resource")) < 100_000
        assert browser.execute_script("return Object.keys(data.images).length") < 3000


def test_another_sites_page_cannot_read_or_write_even_with_the_link(browser, copied):
    class Blank(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

    attempts = """const [link, key, id, done] = arguments;
        const body = JSON.stringify({key, answers: {[id]: "heron"}});
        const loaded = (tag, src) => new Promise((onload, onerror) =>
            document.body.append(Object.assign(document.createElement(tag), {src, onload, onerror})));
        Promise.allSettled([
            fetch(link),
            fetch(link + "answers", {method: "POST", body, headers: {"Content-Type": "application/json"}}),
            fetch(link + "answers", {method: "POST", body, mode: "no-cors"}),
            loaded("img", `${link}image/pool/${id}`),
        ]).then(results => done(results.map(result => result.status)))"""
    with served(copied) as link, ThreadingHTTPServer(("127.0.0.1", 0), Blank) as other:
        threading.Thread(target=other.serve_forever, kwargs={"poll_interval": 0.02}).start()
        try:
            browser.get(f"http://127.0.0.1:{other.server_port}/")
            results = browser.execute_async_script(attempts, link, page_data(link)["key"], column(copied, "id")[0])
        finally:
            other.shutdown()
    assert results == ["rejected"] * 4 and stored(copied) == {}
