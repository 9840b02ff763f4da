import pytest

from curate import InputError
from curate.settings import Settings
from curate.settings.load import changed, parse_overrides, read_recipe, recipe_names


def with_set(*texts):
    return changed(Settings(), parse_overrides(texts))


@pytest.mark.parametrize("name", recipe_names())
def test_every_shipped_recipe_is_valid(name):
    assert (changed(Settings(), read_recipe(name)) == Settings()) == (name == "default")


def test_overrides_take_their_settings_types():
    settings = with_set(
        "Select.Strategy=MAK",
        "filter.junk=false",
        "retrain.epochs = 3",
        "select.stop-early=no",
        "select.max_per={site=2}",
        "compare.strategies=fill, colt",
        "select.where='a b' = 1",
        "encoder.weights=",
    )
    assert (settings.select.strategy, settings.filter.junk, settings.retrain.epochs) == ("mak", False, 3)
    assert (settings.select.stop_early, settings.select.max_per) == (False, {"site": 2})
    assert (settings.compare.strategies, settings.select.where) == (["fill", "colt"], "'a b' = 1")
    assert settings.encoder.weights is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("select.stratgy=mak", "Did you mean 'select.strategy'"),
        ("budget=3", "Did you mean 'select.budget'"),
        ("select.strategy=kcenter", "Did you mean 'k-center'"),
        ("select.strategy=os:getcwd", "Unknown select.strategy"),
        ("select.budget=0", "select.budget cannot be"),
        ("score.temperature=nan", "score.temperature cannot be"),
        ("select.budget", "table.key=value"),
    ],
)
def test_a_wrong_setting_is_refused_with_the_nearest_right_one(text, message):
    with pytest.raises(InputError, match=message):
        with_set(text)


def test_a_recipe_saved_by_notepad_reads_the_same(tmp_path):
    (tmp_path / "mine.toml").write_bytes(b"\xef\xbb\xbf[Select]\r\n\r\nBudget = 7\r\n")
    assert changed(Settings(), read_recipe(str(tmp_path / "mine.toml"))).select.budget == 7


def test_a_wrong_recipe_is_refused(tmp_path):
    (tmp_path / "bad.toml").write_text("[select\n")
    for recipe, message in [
        ("quik", "Did you mean 'quick'"),
        ("no.toml", "no recipe file"),
        (tmp_path / "bad.toml", "line 1"),
    ]:
        with pytest.raises(InputError, match=message):
            read_recipe(str(recipe))


def test_paths_are_recorded_whole(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    encoder = with_set("encoder.weights=w.safetensors", "encoder.model=local-dir:run/model").encoder
    assert (encoder.weights, encoder.model) == (f"{tmp_path}/w.safetensors", f"local-dir:{tmp_path}/run/model")
