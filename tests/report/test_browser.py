"""Looking at the page: the list of picks, the viewer, the keyboard and a phone."""

import numpy as np
import pytest
from PIL import Image

import curate
from tests.pictures import column, encoded, picture, write_folder
from tests.report.browsing import click, close_viewer, each, find, listed, opened, press, screen, until, veto, vetoed
from tests.report.helpers import LABEL, MARKUP, cards, clustered_run, contents


def viewed(browser):
    return find(browser, "#viewer").get_attribute("data-key")


def test_picks_are_sorted_and_filtered(browser, mixed):
    ids = column(mixed, "id")
    with opened(browser, mixed):
        assert listed(browser) == ids
        assert each(browser, ".pick .number", "node.textContent")[:2] == ["#1", "#2"]
        click(browser, "#sort [value=seed_similarity]")
        similarity = dict(zip(ids, column(mixed, "seed_similarity"), strict=True))
        order = listed(browser)
        assert order != ids and sorted(order) == sorted(ids)
        assert (np.diff([similarity[image] for image in order]) <= 1e-3).all()
        name, value = find(browser, ".pick .score").text.split()
        assert (name, float(value)) == ("seed_similarity", pytest.approx(similarity[order[0]], abs=1e-3))
        click(browser, "#reverse")
        assert listed(browser) == order[::-1]
        concept = int(find(browser, ".concept [data-filter]").get_attribute("data-filter"))
        click(browser, ".concept [data-filter]")
        assert listed(browser) == [card["id"] for card in cards(mixed) if card["concept"] == concept]
        click(browser, "#filter [value=rare]")
        assert listed(browser) == [card["id"] for card in cards(mixed) if "which is rare" in card["reason"]] != []
        click(browser, "#filter [value=all]")
        find(browser, "#search").send_keys(column(mixed, "member")[3].upper())
        assert listed(browser) == [ids[3]]


def test_a_search_for_one_concept_finds_no_other(browser, tmp_path):
    clustered_run(tmp_path, [6] * 14, budget=80)
    picks = cards(tmp_path / "run")
    assert {1, 10} <= {card["concept"] for card in picks}
    with opened(browser, tmp_path / "run"):
        find(browser, "#search").send_keys("concept 1")
        assert listed(browser) == [card["id"] for card in picks if card["concept"] == 1]


def test_a_click_opens_a_pick_beside_its_seed_images_and_arrows_move_on(browser, many):
    picks = cards(many)
    with opened(browser, many):
        click(browser, f"[data-id='{picks[22]['id']}'] .own")
        assert vetoed(browser) == [] and find(browser, "#large img").size["height"] > 400
        for key, rank in (("ARROW_RIGHT", 23), ("ARROW_RIGHT", 24), ("ARROW_RIGHT", 25), ("ARROW_LEFT", 24)):
            press(browser, key)
            assert find(browser, "#viewer-title").text == f"Pick #{rank + 1}"
            assert find(browser, "#viewer-name").text == picks[rank]["name"]
            assert find(browser, "#viewer-reason").text == picks[rank]["reason"]
            assert each(browser, "#beside button", "node.dataset.image") == picks[rank]["near"]
        click(browser, "#viewer summary")
        rows = dict(each(browser, "#columns tr", "[node.cells[0].textContent, node.cells[1].textContent]"))
        assert rows.pop("id") == picks[24]["id"] and {"rank", "seed_similarity"} <= rows.keys()
        assert rows.pop("suggested_label") == column(many, "suggested_label")[24]
        for name, value in rows.items():
            assert float(value.replace("false", "0")) == pytest.approx(column(many, name)[24], abs=1e-3)
        click(browser, "#beside button")
        assert viewed(browser) == picks[24]["near"][0] and not find(browser, "#viewer-veto").is_displayed()
        click(browser, "#return")
        until(lambda: viewed(browser) == picks[24]["key"])
        press(browser, "v")
        close_viewer(browser)
        until(lambda: browser.switch_to.active_element.get_attribute("data-image") == picks[24]["key"])
        assert vetoed(browser) == [picks[24]["id"]]
        click(browser, "#undo")


def test_seed_images_copies_and_turned_down_images_open_too(browser, mixed):
    found = contents(mixed)
    copy = next(number for number, group in enumerate(found["filtered"], 1) if group["reason"] == "seed copy")
    longest = max(found["passed_over"], key=lambda fate: len(found["passed_over"][fate]))
    with opened(browser, mixed):
        assert each(browser, "main img", "node.closest('.picture, [data-image]') !== null").count(False) == 0
        for place, words in ((".concept", "One of your own"), (f"#filtered-{copy}", "A copy of a seed image")):
            click(browser, f"{place} .thumb")
            assert words in find(browser, "#viewer-reason").text and each(browser, "#beside img", "node.alt")
            beside = find(browser, "#beside figcaption").text
            close_viewer(browser)
        assert beside.startswith("The original") and beside.endswith("seed/0_1.png")
        assert find(browser, f"#filtered-{copy} .examples").text.split() == ["pool/own.png", "seed/0_1.png"]
        others = found["passed_over"][longest]
        assert len(each(browser, f"#{longest}-images .thumb", "1")) == 8 < len(others)
        click(browser, f"#{longest}-images .unfold")
        assert each(browser, f"#{longest}-images .thumb", "node.dataset.image") == others
        press(browser, "ENTER", "ARROW_LEFT")
        assert viewed(browser) == others[7]
        browser.back()
        until(lambda: not find(browser, "#viewer").is_displayed())


def test_the_viewer_shows_a_wide_image_whole_with_its_box(browser, curate_run, tmp_path):
    wide = Image.new("RGB", (144, 48))
    wide.paste(picture(1, 7), (96, 0))
    write_folder(tmp_path / "pool", {"wide.png": encoded(wide)})
    (tmp_path / "boxes.csv").write_text("path,xmin,ymin,xmax,ymax\nwide.png,96,0,144,48\n")
    curate_run({"score.ecle": False}, pool=tmp_path / "pool", boxes=tmp_path / "boxes.csv", strategy="random")
    with opened(browser, tmp_path / "run"):
        click(browser, ".own")
        until(lambda: (size := find(browser, "#large img").size)["width"] > 2.9 * size["height"])
        whole, box = (find(browser, f"#large {part}").rect for part in ("img", ".box"))
        assert box["x"] == pytest.approx(whole["x"] + whole["width"] * 2 / 3, abs=2)
        assert box["height"] == pytest.approx(whole["height"], abs=2) == box["width"]


def test_back_and_a_reload_restore_the_controls_the_list_and_the_place(browser, many):
    def state():
        controls = each(browser, "#search, #filter, #sort, #reverse", "node.value + node.ariaPressed")
        return controls, listed(browser), browser.execute_script("return Math.round(scrollY)")

    with opened(browser, many):
        for control in ("#sort [value=rarity]", "#reverse", "#more"):
            click(browser, control)
        before = state()
        assert len(before[1]) > 24 and before[2] > 2000
        browser.refresh()
        until(lambda: state() == before)
        browser.get("about:blank")
        browser.back()
        until(lambda: state() == before)
        click(browser, ".concept [data-filter]")
        filtered = state()
        assert filtered[1] != before[1]
        browser.back()
        until(lambda: state()[:2] == before[:2])
        browser.forward()
        until(lambda: state() == filtered)


def test_the_keyboard_reaches_every_pick_and_the_bar_covers_none(browser, many):
    ids = column(many, "id")
    uncovered = """const card = document.activeElement.closest('.pick').getBoundingClientRect();
        const top = id => document.querySelector(id).getBoundingClientRect();
        return card.bottom <= top('#veto').top && card.top >= top('nav').bottom"""
    with screen(browser, 800, 600), opened(browser, many):
        click(browser, "#reverse"), click(browser, "#reverse")
        press(browser, "TAB", "TAB", "SPACE")
        assert vetoed(browser) == ids[:1]
        for _ in ids[1:24]:
            press(browser, "TAB", "TAB")
            until(lambda: browser.execute_script(uncovered))
        press(browser, "TAB", "ENTER")
        assert browser.switch_to.active_element.get_attribute("data-image") == f"pool/{ids[24]}"
        click(browser, "#undo")


def test_names_and_labels_stay_text(browser, many):
    with opened(browser, many):
        assert len(listed(browser)) == 24
        click(browser, "#more")
        assert listed(browser) == column(many, "id")
        find(browser, "#search").send_keys("onerror=alert(")
        assert find(browser, ".pick .name").text == f"pool/{MARKUP}"
        assert LABEL in find(browser, "#concepts").text and LABEL in find(browser, "#sizes").text
        click(browser, ".own")
        assert find(browser, "#viewer-name").text == f"pool/{MARKUP}"
        assert browser.find_elements("css selector", "img[src=x], [onerror], #label") == []


@pytest.mark.parametrize("width", [320, 390])
def test_the_page_fits_a_phone(browser, mixed, width):
    def beyond(selector):
        return each(browser, selector, f"node.getBoundingClientRect().right > {width} && node.outerHTML")

    with screen(browser, width, 700), opened(browser, mixed):
        assert browser.execute_script("return document.documentElement.scrollWidth") <= width
        assert min(each(browser, ".concept .thumb", "node.offsetWidth")) >= width / 6
        veto(browser, column(mixed, "id")[0])
        assert not any(beyond("nav a, #veto *")) and find(browser, "#veto").size["height"] < 140
        click(browser, "#undo")
        click(browser, ".own")
        assert not any(beyond("#viewer *")) and find(browser, "#large img").size["width"] > 0.85 * width


def test_a_page_without_pictures_or_picks_works(browser, tmp_path):
    rng = np.random.default_rng(0)
    for name, count in (("seed", 30), ("pool", 60)):
        np.save(tmp_path / f"{name}.npy", rng.normal(size=(count, 16)))
    curate.run(tmp_path / "seed.npy", tmp_path / "pool.npy", 5, tmp_path / "run", strategy=lambda *_: [])
    with opened(browser, tmp_path / "run"):
        assert "Nothing was picked." in find(browser, "#picks").text
        click(browser, "#turned-down .thumb")
        assert "Your own strategy did not choose it." in find(browser, "#viewer-reason").text
