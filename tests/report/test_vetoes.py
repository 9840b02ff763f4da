"""Vetoes in the browser, and the commands that the page shows for them."""

import json
import shutil

from tests.pictures import column, pictures
from tests.report.browsing import click, command, each, find, listed, opened, saved_vetoes, until, veto, vetoed
from tests.report.helpers import labelled_sets


def test_vetoed_picks_are_replaced_in_the_copy_alone_and_can_be_brought_back(browser, mixed, copied, cli, tmp_path):
    before = column(copied, "id")
    with opened(browser, copied):
        assert not find(browser, "#veto").is_displayed() and find(browser, "#moved").is_displayed()
        assert not any(str(mixed.parent) in text for text in each(browser, "pre, code", "node.textContent"))
        for rank in (0, 2, 5, 2):
            veto(browser, before[rank])
        browser.refresh()
        click(browser, "#filter [value=vetoed]")
        assert listed(browser) == [before[0], before[5]]
        arguments = saved_vetoes(browser, tmp_path)
    assert cli(*arguments).returncode == 0
    after = column(copied, "id")
    assert len(after) == len(before) and set(before) - set(after) == {before[0], before[5]}
    assert column(mixed, "id") == before
    with opened(browser, copied):
        assert listed(browser) == after
        assert not find(browser, "#veto").is_displayed() and not find(browser, "#moved").is_displayed()
        assert len(each(browser, "#vetoed-images img", "1")) == 2
        assert set(each(browser, ".pick .replacement", "node.closest('.pick').dataset.id")) == set(after) - set(before)
        click(browser, "[data-filter=replacements]")
        assert set(listed(browser)) == set(after) - set(before)
        (copied / find(browser, "#vetoed-images .aside code").text).unlink()
        assert cli(*command(browser, "#lift")).returncode == 0
    with opened(browser, copied):
        assert listed(browser) == before and vetoed(browser) == [] and each(browser, ".replacement", "1") == []


def test_a_page_under_another_name_names_no_run(browser, mixed, tmp_path):
    browser.get(shutil.copy(mixed / "report.html", tmp_path / "mailed.html").as_uri())
    assert command(browser, "footer code") == ["explain", "RUN", "IMAGE"] and find(browser, "#moved").is_displayed()


def test_two_tabs_share_their_vetoes_and_keeping_all_can_be_undone(browser, copied):
    ids = column(copied, "id")
    with opened(browser, copied):
        first, address = browser.current_window_handle, browser.current_url
        browser.switch_to.new_window("tab")
        second = browser.current_window_handle
        try:
            browser.get(address)
            for count, tab in enumerate((first, second, first, second)):
                browser.switch_to.window(tab)
                until(lambda count=count: vetoed(browser) == ids[:count])
                veto(browser, ids[count])
            click(browser, "#restore")
            assert vetoed(browser) == []
            click(browser, "#undo")
            assert vetoed(browser) == ids[:4]
        finally:
            browser.switch_to.window(second)
            browser.close()
            browser.switch_to.window(first)
        browser.refresh()
        assert vetoed(browser) == ids[:4]


def test_a_veto_outdates_a_comparison_and_the_shown_command_renews_it(browser, curate_run, cli, tmp_path):
    root, labels = tmp_path / "run", tmp_path / "pool labels.csv"
    names = [*pictures([20, 6, 2]), *(name for start in (100, 200, 300) for name in pictures([8] * 5, start))]
    labels.write_text("path,label\n" + "".join(f"{name},k{name[0]}\n" for name in names))
    settings = {"score.ecle": False, "compare.train": False, "compare.repeats": 2, "compare.strategies": "fill"}
    curate_run(settings, **labelled_sets(tmp_path))
    assert cli("compare", root, "--pool-labels", labels).returncode == 0
    results = json.loads((root / "comparison.json").read_text())["measures"]["labelled"]
    with opened(browser, root):
        headline, text = find(browser, "#verdict .headline").text, find(browser, "#verdict").text
        assert headline.startswith("Once labelled, the picks ") and "percentage point" in text and "brackets" in text
        gain = results["fill"]["against"]["seed only"]["mean"]
        assert f"your own images alone it is {results['seed only']['all']:.1f}%: a difference of {gain:+.1f} [" in text
        veto(browser, column(root, "id")[0])
        assert cli(*saved_vetoes(browser, tmp_path)).returncode == 0
        browser.refresh()
        assert find(browser, "#verdict .headline").text == "The measurement is out of date"
        assert each(browser, "#comparison", "1") == []
        assert command(browser, "#verdict pre") == ["compare", str(root), "--pool-labels", str(labels)]
        assert cli(*command(browser, "#verdict pre")).returncode == 0
        browser.refresh()
        assert find(browser, "#verdict .headline").text.startswith("Once labelled, the picks ")
