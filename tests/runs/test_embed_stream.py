"""Work units are embedded as one stream."""

from dataclasses import replace

import pyarrow.parquet as pq

from curate.models.inference import Embedder
from curate.stages.embed.image_steps import DecodeImage, EncodeImages
from curate.stages.embed.steps import Steps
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


class Thrice(DecodeImage):
    def __call__(self, sample, known):
        (row,) = super().__call__(sample, known)
        return [replace(row, ref=replace(row.ref, id=f"{row.ref.id[1:]}{n}"), cells=dict(row.cells)) for n in range(3)]


class DropSeconds(EncodeImages):
    def store(self, rows, outputs):
        for row in rows:
            if row.ref.id.endswith("1"):
                row.view = None


def test_a_sample_may_give_several_rows_and_a_pass_may_drop_some(curate_run, tmp_path, monkeypatch):
    write_tar(tmp_path / "pool/a.tar", pictures([30], start=100))

    def steps(encoding, boxes):
        return Steps(encoding.key, Thrice(encoding, boxes), (DropSeconds(encoding), EncodeImages(encoding)))

    monkeypatch.setattr("curate.stages.media.images.image_steps", steps)
    curate_run(pool=tmp_path / "pool", out=tmp_path / "run", until="embed")
    rows = pq.read_table(tmp_path / "run/embeddings/pool").to_pydict()
    assert [name[-1] for name in rows["id"]] == ["0", "2"] * 30
    assert rows["embedding"][::2] == rows["embedding"][1::2]
