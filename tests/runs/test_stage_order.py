"""The list of stages, and what follows from each one's `needs`."""

import pytest

from curate.stages.order import STAGES, dependents, up_to


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("embed", ["score", "select", "export", "retrain", "evaluate", "compare"]),
        ("score", ["select", "export", "retrain", "evaluate", "compare"]),
        ("select", ["export", "retrain", "evaluate", "compare"]),
        ("export", ["retrain", "evaluate"]),
        ("retrain", ["evaluate"]),
        ("evaluate", []),
        ("compare", []),
    ],
)
def test_dependents_are_the_stages_that_read_a_result_directly_or_not(name, expected):
    assert dependents(name) == expected


@pytest.mark.parametrize("name", STAGES)
def test_a_stage_needs_and_catches_up_only_earlier_stages(name):
    earlier = set(list(STAGES)[: list(STAGES).index(name)])
    assert set(STAGES[name].needs) <= earlier
    assert set(STAGES[name].catches_up or ()) <= earlier


def test_a_run_goes_through_every_stage_up_to_its_last():
    assert up_to("embed") == ["embed"]
    assert up_to("evaluate") == ["embed", "score", "select", "export", "retrain", "evaluate"]
