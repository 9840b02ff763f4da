"""Does selection help self-supervised training from scratch? Seed only, random, MAK and the default, on 32 px images.

    until python benchmarks/gpu_experiment.py TASK OUT; [ $? != 3 ]; do :; done

Each call works for at most `--minutes` and exits with 3 if work is left; all state is in OUT. TASK holds `seed/`,
`pool/`, `probe/`, `test/` and a table with every image's label, as `cut_task.py` writes them. The result is
`OUT/result.txt`: the comparison, and how well ECLE tells the pool's tail classes from its head classes.
"""

import argparse
import logging
import multiprocessing
import signal
import sys
from collections import Counter
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import curate
from curate.data.annotations.labels import table_labels
from curate.hashing import id_strings
from curate.pipeline import run_stage
from curate.progress import log
from curate.runfolder.embeddings import NAMED_COLUMNS, named, read_all
from curate.runfolder.record import Run
from curate.runfolder.session import opened
from curate.selection.pool import everything
from curate.selection.strategies import STRATEGIES
from curate.settings.load import parse_overrides
from curate.stages.base import Command
from curate.stages.compare.stage import summary_lines
from curate.stages.select.ecle_cache import EcleCache
from curate.stages.select.pool import StoredPool
from curate.workers import Workers

UNFINISHED = 3


def tail_auroc(run: Run, table: str) -> float:
    """Of the pool's ECLE, for the third of the classes with the fewest seed images against the third with the most."""
    seed, pool = (named(read_all(run, role, NAMED_COLUMNS)) for role in ("seed", "pool"))
    labels = table_labels(table, [*seed, *pool])
    classes = [name for name, _ in Counter(labels[ref.id] for ref, _ in seed).most_common()]
    third = max(1, len(classes) // 3)
    stored = StoredPool(run, Workers())
    images = stored.scan(everything)
    ecle = EcleCache(stored).within_pool(STRATEGIES["mak"].views, images)
    names = [labels.get(image, "") for image in id_strings(images["id"])]
    head, tail = np.isin(names, classes[:third]), np.isin(names, classes[-third:])
    return roc_auc_score(tail[head | tail], ecle[head | tail])


def work(given: argparse.Namespace) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(UNFINISHED))  # so that temporary files are removed
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    task = given.task.resolve()
    out = given.out.resolve()
    table = str((given.task / given.labels).resolve())
    shared = {"seed_set": task / "seed", "pool": task / "pool", "budget": given.budget, "until": "select"}
    shared |= {"eval_train": task / "probe", "eval_test": task / "test", "eval_labels": table}
    default = {"encoder.image_size": 112, "select.stop_early": False} | parse_overrides(given.set_default)
    curate.run(out=out / "default", settings=default, **shared)
    paper = {"encoder.model": "resnet18", "encoder.small_stem": True, "encoder.image_size": 32, "encoder.crop": 1}
    paper |= {"scorer.epochs": given.epochs, "retrain.epochs": given.epochs, "compare.strategies": ["mak"]}
    curate.run(out=out / "paper", recipe="paper", settings=paper | parse_overrides(given.set), **shared)
    with opened(str(out / "paper")) as run:
        run_stage(
            run, "compare", Command(pick_lists=(f"default={out / 'default/selection.parquet'}",), pool_labels=table)
        )
        lines = [*summary_lines(run), f"AUROC of ECLE, tail against head: {tail_auroc(run, table):.3f}"]
    (out / "result.txt").write_text("\n".join(lines) + "\n")
    print(*lines, sep="\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--labels", default="labels.csv", help="the table's name within TASK")
    parser.add_argument("--budget", type=int, default=2400)
    parser.add_argument("--epochs", type=int, default=500)
    parser.add_argument("--minutes", type=float, default=9)
    parser.add_argument("--set", action="append", default=[], help="a setting of the run that trains")
    parser.add_argument("--set-default", action="append", default=[], help="one of the run that picks by default")
    given = parser.parse_args()
    piece = multiprocessing.get_context("spawn").Process(target=work, args=(given,))
    piece.start()
    piece.join(60 * given.minutes)
    if piece.exitcode is not None:
        return int(piece.exitcode != 0)
    piece.terminate()  # the next call takes up its last checkpoint
    piece.join(30)
    piece.kill()
    print("Out of time. Run the same command again.")
    return UNFINISHED


if __name__ == "__main__":
    sys.exit(main())
