"""Work units are embedded as one stream."""

import pyarrow.parquet as pq

from curate.models.inference import Embedder
from curate.workers import Workers
from tests.pictures import pictures, write_tar


def test_batches_span_units_and_give_the_files_of_units_embedded_alone(curate_run, tmp_path, monkeypatch):
    for number in range(7):
        write_tar(tmp_path / f"pool/{number}.tar", pictures([10], start=100 * (number + 1)) | {"broken.jpg": b"no"})
    sizes, embed = [], Embedder.with_patches
    monkeypatch.setattr(Embedder, "with_patches", lambda self, images: sizes.append(len(images)) or embed(self, images))

    def files(name):
        curate_run(pool=tmp_path / "pool", out=tmp_path / name, until="embed")
        return {path.name: path.read_bytes() for path in (tmp_path / name).glob("embeddings/*/*")}

    streamed = files("streamed")
    assert sorted(sizes) == [28 + 70 - 64, 64]
    assert len(pq.read_table(tmp_path / "streamed/skipped.parquet")) == 7
    monkeypatch.setattr(Workers, "stream", lambda _, function, items: (one for job in items for one in function([job])))
    assert files("alone") == streamed
    assert len(sizes) == 2 + len(streamed)
