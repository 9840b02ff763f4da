"""Which settings enter a stage's key."""

import pytest
from pydantic import create_model

from curate.hashing import key_of
from curate.settings import Select, Settings, keys
from curate.settings.keys import hashed
from curate.settings.table import Table

TABLES = [type(table) for _, table in Settings()]


@pytest.fixture(params=TABLES, ids=lambda table: table.__name__)
def today_and_later(request, monkeypatch):
    """A table of settings, and the same table in a later version that has gained `added`, by default 3."""
    today = request.param
    later = create_model(today.__name__, __base__=today, added=(int, 3))
    monkeypatch.setitem(keys._ALWAYS_HASHED, later, keys._ALWAYS_HASHED.get(today, ""))
    return today, later


def test_a_new_setting_at_its_default_changes_no_key(today_and_later):
    today, later = today_and_later
    assert key_of(hashed(later())) == key_of(hashed(today()))
    assert key_of(hashed(later(added=3))) == key_of(hashed(today()))


def test_a_new_setting_off_its_default_changes_the_key(today_and_later):
    _, later = today_and_later
    assert len({key_of(hashed(later(added=value))) for value in (0, 3, 4)}) == 3


def test_a_new_table_counts_only_what_differs_from_its_defaults():
    class Added(Table):
        first: int = 1
        second: int = 2

    assert hashed(Added()) == {}
    assert hashed(Added(second=5)) == {"second": 5}


def test_settings_that_stored_keys_hold_count_at_their_defaults_too():
    assert list(hashed(Select())) == ["budget", "strategy", "stop_early", "hardness", "where", "max_per"]


@pytest.mark.parametrize("table", keys._ALWAYS_HASHED, ids=lambda table: table.__name__)
def test_every_setting_that_stored_keys_hold_still_exists(table):
    assert set(keys._ALWAYS_HASHED[table].split()) <= set(table.model_fields)


def test_a_setting_that_is_left_out_changes_no_key():
    assert hashed(Select(budget=5), without=["budget"]) == hashed(Select(budget=9), without=["budget"])
    assert hashed(Select(budget=5)) != hashed(Select(budget=9))
