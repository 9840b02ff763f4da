"""curate's k-means and IVF index against FAISS's, by CPU time on one core: python benchmarks/search_speed.py RUN

RUN is an embedded run folder, whose pool is split into a base and queries; a larger base is generated. Times hold the
building of the index, and are scaled from one block of queries to the fewest for which curate builds one, and to a
million. FAISS tries several numbers of lists, and its best stands in the table, interpolated to curate's recall between
two numbers of probes. It needs the extra `faiss-cpu`.
"""

import argparse
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import faiss
import numpy as np
import threadpoolctl

from curate.runfolder.embeddings import embeddings_files, vectors_of
from curate.runfolder.record import Run
from curate.scoring.neighbours.kmeans import EXACT_PAIRS, build_ivf, kmeans
from curate.scoring.neighbours.search import nearest, quantise, unit
from curate.stages.common.job_cache import QUERIES

CHECKED = 1000
"""Queries on which recall is measured."""


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def recall(found: np.ndarray, exact: np.ndarray) -> float:
    return float((found[:CHECKED, :, None] == exact[:, None]).any(axis=1).mean())


def faiss_ivf(base: np.ndarray, lists: int) -> Any:
    index = faiss.index_factory(base.shape[1], f"IVF{lists},Flat", faiss.METRIC_INNER_PRODUCT)
    index.cp.niter, index.cp.min_points_per_centroid, index.cp.max_points_per_centroid = 4, 1, 40  # as curate's
    index.train(base)
    index.add(base)
    return index


def faiss_query_seconds(index: Any, queries: np.ndarray, exact: np.ndarray, wanted: float) -> float:
    k = exact.shape[1]
    recalls = {}
    for index.nprobe in (1, 2, 3, 4, 6, 8, 11, 16, 23, 32, 64, 128, 256):
        recalls[index.nprobe] = recall(index.search(queries[:CHECKED], k)[1], exact)
        if recalls[index.nprobe] >= wanted:
            break
    around = list(recalls)[-2:]
    seconds = []
    for index.nprobe in around:
        seconds.append(timed(partial(index.search, queries[:8192], k))[0] / 8192)
    return float(np.interp(wanted, [recalls[probes] for probes in around], seconds))


def compare_indexes(base: np.ndarray, queries: np.ndarray) -> None:
    queries = np.resize(queries, (QUERIES, base.shape[1]))
    build, ivf = timed(partial(build_ivf, base))
    theirs = [timed(partial(faiss_ivf, base, factor * math.isqrt(len(base)))) for factor in (1, 2, 4)]
    for k in (1, 15):
        exact = nearest(queries[:CHECKED], base, k)[1]
        search, (_, rows) = timed(partial(nearest, queries, base, k, ivf))
        ours = recall(rows, exact)
        tried = [(seconds, faiss_query_seconds(index, queries, exact, ours)) for seconds, index in theirs]
        for count in (EXACT_PAIRS // len(base), 1_000_000):
            best = min(seconds + count * each for seconds, each in tried)
            job = f"{len(base):,} x {base.shape[1]}, {k} nearest of {count:,}, recall {ours:.2f}"
            print(f"| {job} | {build + count * search / QUERIES:.1f} s | {best:.1f} s |", flush=True)


def compare_kmeans(x: np.ndarray, k: int, iterations: int) -> None:
    ours = timed(lambda: kmeans(x, k, np.random.default_rng(0), iterations=iterations))
    rival = faiss.Kmeans(x.shape[1], k, niter=iterations, spherical=True, min_points_per_centroid=1)
    theirs = timed(lambda: (rival.train(x), rival.centroids)[1])
    cells = [
        f"{seconds:.2f} s, mean cosine {nearest(x, centres, 1)[0].mean():.3f}" for seconds, centres in (ours, theirs)
    ]
    print(f"| {k:,} centres of {len(x):,} x {x.shape[1]}, {iterations} iterations | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    run = Run.read(parser.parse_args().run)
    threadpoolctl.threadpool_limits(1)
    x = np.concatenate([vectors_of(file.read(["embedding"])) for file in embeddings_files(run, "pool")])
    x = np.random.default_rng(0).permutation(x)
    directions = np.linalg.eigh(x.T @ x)[1][:, -96:]  # as many as the fit's space has
    print("| Job | curate | FAISS |\n|---|---|---|")
    for rows in (quantise(x), quantise(unit(x @ directions))):
        base, queries = np.array_split(rows, 2)
        compare_indexes(base, queries)
        compare_kmeans(base, 10, 10)
        compare_kmeans(base, 1000, 4)
    rng = np.random.default_rng(0)
    generated = rows[rng.integers(len(rows), size=200_000 + QUERIES)]
    generated = quantise(unit(generated + 0.06 * rng.standard_normal(generated.shape, np.float32)))
    compare_indexes(generated[:200_000], generated[200_000:])


if __name__ == "__main__":
    main()
