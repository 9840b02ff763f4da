"""A comparison on labels gives no verdict until every arm's picks have them."""

import csv
import json

from tests.pictures import column, pictures


def test_the_offered_table_is_filled_in_and_given_back(cli, curate_run, labelled, tmp_path):
    curate_run({"score.ecle": False}, eval_test=labelled / "test")
    run, ours = tmp_path / "run", tmp_path / "ours.csv"
    names = [*pictures([20, 6, 2]), *column(run, "member")]
    ours.write_text("path,label\n" + "".join(f"{name},kind{name[0]}\n" for name in names))

    def compare(labels):
        quick = ["--set", "compare.train=false", "--set", "compare.strategies=fill"]
        return cli("compare", run, "--pool-labels", labels, *quick)

    def fill_in(table, left_blank):
        with open(table, encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file))
        blank = [row for row in rows if not row["label"]]
        assert blank and all((table.parent / row["look_at"]).is_file() for row in blank)
        for row in blank[left_blank:]:
            row["label"] = f"kind{row['member'][0]}" if row["member"][0] in "012" else "other"
        with open(table, "w", newline="") as file:
            csv.writer(file).writerows([rows[0].keys(), *(row.values() for row in rows)])
        return table.read_bytes()

    first, second = (run / f"to-label/{number}/labels.csv" for number in (1, 2))
    for _ in range(2):
        refused = compare(ours)
        assert refused.returncode == 2 and str(first) in refused.stderr and "for random" in refused.stderr
    assert not (run / "comparison.json").exists()
    filled = fill_in(first, left_blank=1)
    assert "No verdict: 1 " in compare(first).stderr
    assert first.read_bytes() == filled
    fill_in(second, left_blank=0)
    assert compare(second).returncode == 0
    assert len(json.loads((run / "comparison.json").read_text())["verdicts"]) == 1
