import itertools
import pickle
import random
import sqlite3

import pytest

from curate.data.annotations.where import parse_condition
from curate.errors import InputError

ROW = {"width": "1000", "license": "CC-BY", "site": "007", "score": "0,5", "taken": "2024-01-05T10:15:30", "gap": "NA"}


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("Width>=256", True),
        ("width > '256'", True),
        ("license in (cc0, cc-by) AND score < .6", True),
        ("license not in ['cc-by']", False),
        ("license contains by && not license contains nc", True),
        ("site = 7", True),
        ("site = '7'", False),
        ("license != 3", True),
        ("taken <= 2024-01-05 and taken > '2024-01-05 10:00'", True),
        ("other != x", False),
        ("not other = x", False),
        ("other is missing and `site` is not missing", True),
        ("gap < 1 or gap >= 1", False),
    ],
)
def test_conditions(text, kept):
    assert pickle.loads(pickle.dumps(parse_condition(text)))(ROW) is kept


def test_columns():
    assert parse_condition("`Safe Score` < 1 or not (a = b)").columns == {"safe_score", "a"}


def test_logic_and_missing_values_agree_with_sql():
    rng, database = random.Random(0), sqlite3.connect(":memory:")

    def expression(depth):
        if not depth:
            return rng.choice("ab") + rng.choice(
                [" < 1", " >= 2", " = 1", " != 0", " in (0, 2)", " not in (1)", " is null"]
            )
        form = rng.choice(["{} and {}", "{} or {}", "not {}", "({} or {})", "not ({} and {})"])
        return form.format(expression(depth - 1), expression(rng.randrange(depth)))

    for text in (expression(3) for _ in range(100)):
        for a, b in itertools.product([None, 0, 1, 2], repeat=2):
            (expected,) = database.execute(f"select {text} from (select ? as a, ? as b)", (a, b)).fetchone()
            row = {name: str(value) for name, value in (("a", a), ("b", b)) if value is not None}
            assert parse_condition(text)(row) is bool(expected), (text, row)
    database.close()


@pytest.mark.parametrize(
    "text",
    ["", "width", "width >", "1 < a < 3", "a = 'x", "(a = 1", "a in ()", "a = 1 & b = 2", "a > 1,000", "a > big",
     "__import__('os').getcwd()", "(" * 2000, "a = ''"],
    ids=range(13),
)  # fmt: skip
def test_malformed_conditions(text):
    with pytest.raises(InputError):
        parse_condition(text)


@pytest.mark.parametrize(("text", "cell"), [("a > 1", "high"), ("a = 1", "1,200"), ("a > 2024-01-01", "01/02/2024")])
def test_a_doubtful_cell_is_named(text, cell):
    with pytest.raises(InputError, match=cell):
        parse_condition(text)({"a": cell})
