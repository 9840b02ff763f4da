"""No secret in a URL reaches a file or the output. All these are refused before any request is made."""

from pathlib import Path
from urllib.parse import quote

import pytest

from curate import storage
from curate.errors import InputError
from curate.secrets import for_message, without_secrets

PLAIN = [
    "https://me:hunter2@127.0.0.1/a.tar",
    "HTTPS://hunter2@127.0.0.1/a.tar",
    "s3://key:12/hunter2@bucket/a.tar",
    "s3://key%3Ahunter2%40bucket/a.tar",
    "ftp://me:a@hunter2 b@127.0.0.1/a.tar",
    "file://me:hunter2@127.0.0.1/a.tar",
    "hf://hf_hunter2@datasets/a.tar",
    "https://127.0.0.1/a.tar?v=1&X-Amz-Signature=hunter2",
    "https://127.0.0.1/a.tar#access_token=hunter2",
    "az://box/a.tar;sig=hunter2",
]
FORMS = [
    form
    for url in PLAIN
    for form in (url, f" {url}", f"simplecache::{url}", f"zip://*.jpg::{url}", quote(url, ""), quote(quote(url, "")))
] + [str(Path(PLAIN[0])), PLAIN[0].replace("/", "\\")]


def test_every_form_is_refused_and_hidden():
    for url in FORMS:
        assert "hunter2" not in without_secrets(url) + for_message(f"Cannot read '{url}' today."), url
        for text in (url, without_secrets(url)):
            with pytest.raises(InputError, match="password or token"):
                storage.absolute(text)


@pytest.mark.parametrize(
    "text",
    [
        "s3://bucket/year=2020/a@2x.jpg",
        "/data/12:30@gate/a%20b.jpg",
        "abfs://box@account/pool",
        "sftp://me@127.0.0.1:22/pool",
        "hf://datasets/me/set@v2/a.tar",
        "http://127.0.0.1:80/a@b%23c.tar",
        "http://[::1]:80/a@b.tar",
    ],
)
def test_other_locations_pass(text):
    assert without_secrets(text) == storage.absolute(text) == text


def test_a_cell_keeps_an_ordinary_query():
    text = "See https://127.0.0.1/a.jpg?w=300&keyword=heron&author=me, or write to me@example.org"
    assert without_secrets(text) == text


def test_no_option_repeats_a_secret(cli, curate_run, tmp_path):
    url = PLAIN[0]
    for words in (["run", "--budget", url], ["run", f"--no-such={url}"], [url], ["explain", tmp_path, url]):
        done = cli(*words)
        assert done.returncode == 2 and "hunter2" not in done.stdout + done.stderr
    names = "seed_set pool out exclude avoid after reuse metadata boxes seed_labels eval_test recipe scheduler strategy"
    given = [{name: url} for name in names.split()] + [{"scheduler": "me:hunter2@127.0.0.1:1"}]
    given += [{"settings": {name: url}} for name in ("encoder.model", "encoder.weights", "scorer.reuse", "run.device")]
    for arguments in given:
        with pytest.raises(InputError, match="password or token"):
            curate_run(**arguments)
    assert not list(tmp_path.iterdir())


def test_a_secret_in_a_table_goes_no_further(curate_run, task, tmp_path):
    import pyarrow.parquet as pq

    files = sorted((task / "seed").iterdir())
    table = tmp_path / "list.csv"
    table.write_text("path,url\n" + "".join(f"{file},{PLAIN[7]}\n" for file in files[::2]))
    curate_run({"export.format": "folder", "score.ecle": False}, seed_set=files[1::2], pool=table, until="export")
    assert "X-Amz-Signature=***" in str(pq.read_table(tmp_path / "run/embeddings/pool")["metadata"].to_pylist())
    for file in filter(Path.is_file, (tmp_path / "run").rglob("*")):
        content = str(pq.read_table(file).to_pydict()).encode() if file.suffix == ".parquet" else file.read_bytes()
        assert b"hunter2" not in content, file
    for url in PLAIN[:4]:
        table.write_text(f"path\n{files[0]}\n{url}\n")
        with pytest.raises(InputError) as raised:
            curate_run(pool=table)
        assert "hunter2" not in str(raised.value)
