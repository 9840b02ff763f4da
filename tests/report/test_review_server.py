"""What the review server gives, to whom, and what it writes."""

import csv
import io
import json
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urljoin, urlsplit

import numpy as np
import psutil
import pytest
from PIL import Image

import curate
from curate.data.decode import decode
from curate.report import contents as contents_module
from curate.review.next_round import next_folder
from curate.review.pictures import at_full_size
from curate.storage.lock import locked
from tests.pictures import column, encoded, picture
from tests.report.helpers import cards, contents
from tests.report.serving import asked, page_data, request, served, stored


@pytest.fixture
def link(copied):
    with served(copied) as link:
        yield link


def every_route(link, root):
    """A route and a body for each thing that the page may ask."""
    key, image = page_data(link)["key"], column(root, "id")[0]
    return [
        *((route, None) for route in ("", f"image/pool/{image}", f"thumbnail/pool/{image}", "next")),
        ("picks", {"key": key, "start": 0, "count": 5}),
        ("group", {"key": key}),
        ("answers", {"key": key, "answers": {image: "heron"}}),
        ("spelling", {"text": "heron"}),
        ("next", {"budget": 1}),
    ]


def test_it_listens_on_loopback_alone_and_each_start_has_its_own_link(link, copied):
    port = urlsplit(link).port
    assert {each.laddr.ip for each in psutil.Process().net_connections() if each.laddr.port == port} == {"127.0.0.1"}
    with served(copied) as other:
        assert len(urlsplit(other).path) > 32 and request(link, urlsplit(other).path).status == 404


def test_nothing_is_read_or_written_without_the_link_or_from_another_site(link, copied):
    secret, port = urlsplit(link).path.strip("/"), urlsplit(link).port
    strangers = [
        {"Host": f"elsewhere.test:{port}"},
        {"Host": f"127.0.0.1.elsewhere.test:{port}", "Origin": f"http://127.0.0.1.elsewhere.test:{port}"},
        {"Origin": "http://elsewhere.test"},
        {"Origin": f"http://127.0.0.1:{port + 1}"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
    ]
    for route, body in every_route(link, copied):
        wrong = ("", f"/{secret[:-1]}", f"/{secret.swapcase()}", "/%C3%A9")
        replies = [request(link, f"{start}/{route}", body) for start in wrong]
        replies += [request(link, route, body, headers) for headers in strangers]
        replies += [request(link, route, body, {"Content-Type": "text/plain"})] if body else []  # as a form sends it
        for reply in replies:
            assert reply.status in (308, 400, 403, 404, 405, 415) and len(reply.body) < 300, (route, reply)
            assert secret.encode() not in reply.body and "Access-Control-Allow-Origin" not in reply.headers
    assert stored(copied) == {} and [path.name for path in copied.parent.iterdir()] == [copied.name]
    page = request(
        link, headers={"Host": "localhost:9000", "Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    )
    assert page.status == 200 and "Set-Cookie" not in page.headers  # the link, clicked elsewhere, through a tunnel


def test_it_serves_the_originals_of_this_run_and_no_other_file(link, copied, mixed):
    images = contents(copied)["images"]
    for key, card in images.items():
        reply = request(link, f"image/{key}")
        if not key.startswith("exclude/"):
            assert reply.body == (mixed.parent / card["name"]).read_bytes()
        assert reply.headers["Content-Type"] in ("image/png", "image/jpeg")
        assert Image.open(io.BytesIO(request(link, f"thumbnail/{key}").body)).format == "WEBP"
    unshown = set(column(copied, "id", "embeddings/exclude")) - {card["id"] for card in images.values()}
    others = [f"{role}/{image}" for image in unshown for role in ("exclude", "pool", "seed")]
    others += ["pool/..%2Frun.json", "../run.json", "pool/../../run.json", f"pool/{mixed.parent}/pool/flat.png"]
    assert unshown and {request(link, f"image/{other}").status for other in others} == {404}
    assert {request(link, name).status for name in ("run.json", "report.html", "static/page.css")} == {404}


def test_an_image_that_has_changed_is_not_served_but_its_old_picture_is(curate_run, task, tmp_path):
    inputs = shutil.copytree(task / "seed", tmp_path / "seed")
    curate_run({"score.ecle": False}, seed_set=inputs)
    (card,) = cards(tmp_path / "run", cards(tmp_path / "run")[0]["near"][:1])
    (tmp_path / card["name"]).write_text("something private")
    with served(tmp_path / "run") as link:
        assert Image.open(io.BytesIO(request(link, f"image/{card['key']}").body)).size == (48, 48)


def test_what_a_browser_would_show_otherwise_comes_as_the_encoder_saw_it():
    turned = Image.Exif()
    turned[0x0112] = 6
    wide = picture(0, 0).resize((300, 200))
    deep = Image.fromarray(np.arange(4096, dtype=np.uint16).reshape(64, 64))
    for data in (encoded(wide, "TIFF"), encoded(wide, "WEBP", exif=turned), encoded(deep)):
        shown = at_full_size(data)
        assert shown.media_type == "image/png"
        assert np.array_equal(Image.open(io.BytesIO(shown.data)), decode(data).image)


def test_picks_beyond_the_offline_sample_have_the_cards_that_it_would_give_them(copied, cli, monkeypatch):
    whole = cards(copied)
    monkeypatch.setattr(contents_module, "PICKS", 2)
    monkeypatch.setattr(contents_module, "PICK_EXAMPLES", 1)
    assert cli("report", copied).returncode == 0 and len(cards(copied)) < len(whole)
    with served(copied) as link:
        key = page_data(link)["key"]
        reply = asked(link, "picks", key=key, start=0, count=50)
        assert [reply["cards"][each] | {"key": each} for each in reply["keys"]] == whole
        assert {request(link, f"image/{each}").status for each in reply["cards"]} == {200}
        for query, fitting in (
            ({"filter": "rare"}, [card for card in whole if "which is rare" in card["reason"]]),
            ({"filter": "suggested:heron"}, [card for card in whole if card["suggested"] == "heron"]),
            ({"search": whole[3]["name"].upper().replace("_", " ")}, whole[3:4]),
            ({"search": whole[5]["id"][:8]}, whole[5:6]),
            ({"search": "(.*"}, []),
            ({"reverse": True}, whole[::-1]),
        ):
            assert asked(link, "picks", key=key, query=query, start=0, count=50)["keys"] == [c["key"] for c in fitting]
        reply = asked(link, "picks", key=key, query={"sort": "confidence"}, start=0, count=50)
        confidence = [reply["cards"][each]["scores"]["confidence"] for each in reply["keys"]]
        assert confidence == sorted(confidence, reverse=True) != confidence[::-1]


def test_answers_at_the_same_moment_are_all_kept_and_the_lock_is_free_between_them(link, copied):
    key, ids = page_data(link)["key"], column(copied, "id")
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda image: asked(link, "answers", key=key, answers={image: "wren"}), ids))
    assert stored(copied) == dict.fromkeys(ids, "wren")
    with locked(str(copied)):
        refused = request(link, "answers", {"key": key, "answers": {ids[0]: "heron"}})
        assert refused.status == 409 and b"Another curate command" in refused.body
        assert asked(link, "answers", key=key)["answered"] == 12
        with served(copied) as other:
            assert request(other).status == 200


def test_wrong_requests_change_nothing(link, copied):
    key, image = page_data(link)["key"], column(copied, "id")[0]
    for route, body in (
        ("answers", {"key": key, "answers": {image: "wren", "0" * 16: "wren"}}),
        ("answers", {"key": key, "answers": {image: 3}}),
        ("answers", {"key": key, "answers": {image: "\ud800"}}),
        ("answers", {"key": "other", "answers": {image: "wren"}}),
        ("answers", ["wren"]),
        ("picks", {"key": key, "start": 0, "count": 10**6}),
        ("picks", {"key": key, "start": 0, "count": 1, "query": {"filter": "nothing"}}),
        ("next", {"budget": 0}),
    ):
        assert request(link, route, body).status in (400, 409), body
    assert stored(copied) == {}


def test_labels_typed_into_the_table_show_and_later_answers_stand(copied, cli):
    assert cli("export", copied, "--format", "folder").returncode == 0
    table, ids = copied / "picks" / "picks.csv", column(copied, "id")
    rows = list(csv.reader(table.read_text(encoding="utf-8-sig").splitlines()))
    rows[1][rows[0].index("label")] = "heron"
    with table.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    with served(copied) as link:
        key = page_data(link)["key"]
        assert asked(link, "answers", key=key, ids=ids[:2])["answers"] == {ids[0]: "heron", ids[1]: ""}
        asked(link, "answers", key=key, answers={ids[0]: "wren"})
        assert cli("export", copied).returncode == 0 and stored(copied) == {ids[0]: "wren"}


def test_a_tab_outlasts_new_picks_and_a_reload_shows_them(link, copied, cli):
    old, ids = page_data(link), column(copied, "id")
    assert cli("select", copied, "--budget", 20).returncode == 0
    assert page_data(link)["total"] == 20
    assert "Reload" in asked(link, "answers", key=old["key"], answers={ids[0]: "wren"})["outdated"]
    assert stored(copied) == {ids[0]: "wren"}


def test_a_lost_report_is_made_again_and_damages_nothing(copied, cli):
    shutil.rmtree(copied / "work" / "report")
    with served(copied) as link:
        assert page_data(link)["total"] == 12
    assert json.loads(cli("status", copied, "--json").stdout)["damaged"] == []


def test_a_run_without_picks_or_pictures_is_served(tmp_path):
    rng = np.random.default_rng(0)
    for name, count in (("seed", 30), ("pool", 60)):
        np.save(tmp_path / f"{name}.npy", rng.normal(size=(count, 16)))
    curate.run(tmp_path / "seed.npy", tmp_path / "pool.npy", 5, tmp_path / "run", strategy=lambda *_: [])
    with served(tmp_path / "run") as link:
        found = page_data(link)
        assert asked(link, "answers", key=found["key"])["answered"] == found["total"] == 0
        assert {request(link, f"image/{key}").status for key in found["images"]} == {404}


def test_answers_alone_start_the_classes_that_the_next_round_suggests(curate_run, tmp_path):
    root = tmp_path / "run"
    curate_run({"score.ecle": False}, strategy="random")
    kinds = {image: f"kind {name[0]}" for image, name in zip(column(root, "id"), column(root, "member"), strict=True)}
    with served(root) as link:
        assert asked(link, "answers", key=page_data(link)["key"], answers=kinds)["classes"] == sorted({*kinds.values()})
        asked(link, "next", budget=20)
        while not (address := json.loads(request(link, "next").body)["address"]):
            pass
        following = urljoin(link, address)
        group = asked(following, "group", key=page_data(following)["key"])["picks"]
        suggested = {label for _, label in group if label}
        assert len(group) == 20 and suggested and suggested <= set(kinds.values())


def test_the_command_refuses_a_port_in_use_and_a_run_without_picks(copied, cli, curate_run, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = cli("review", copied, "--port", taken.getsockname()[1])
    assert result.returncode == 2 and "Give another --port" in result.stderr
    curate_run(until="embed")
    result = cli("review", tmp_path / "run")
    assert result.returncode == 2 and "curate select" in result.stderr


def test_the_next_round_takes_no_folder_that_holds_something_else(tmp_path, mixed):
    for name, following in (("birds", "birds-round-2"), ("round-09", "round-10"), ("ground1", "ground1-round-2")):
        assert next_folder(str(tmp_path / name)) == str(tmp_path / following)
    shutil.copytree(mixed, tmp_path / "birds-round-2")
    (tmp_path / "birds-round-2-2").write_text("notes")
    assert next_folder(str(tmp_path / "birds")) == str(tmp_path / "birds-round-2-3")
