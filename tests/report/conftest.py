import os
import shutil

import pytest
from PIL import Image

import curate
from curate.runfolder.record import Run
from tests.pictures import encoded, picture, pictures, write_folder, write_tar
from tests.report.helpers import LABEL, MARKUP


@pytest.fixture(scope="session")
def mixed(tmp_path_factory, tiny_settings):
    """A finished run with copies, junk and a condition, beside its inputs. The pool has none of the rarest kind."""
    root = tmp_path_factory.mktemp("mixed")
    seed, test = pictures([30, 10, 5]), pictures([2], start=900)
    pool = pictures([20, 20, *[0] * 6, 10], start=100)  # to the tiny encoder, kind 8 is the least like the seed set
    pool = {f"{'ab'[name[-5] in '13579']}/{name}": data for name, data in pool.items()}
    pool |= {"copy.jpg": encoded(picture(0, 100), "JPEG", quality=95), "own.png": seed["0_1.png"]}
    pool |= {"leak.png": test["0_900.png"], "flat.png": encoded(Image.new("RGB", (48, 48), "grey"))}
    pool |= {"broken.png": b"not an image", "narrow.png": encoded(picture(1, 500, size=40))}
    pool |= {MARKUP if os.name == "posix" else "plain.jpg": encoded(picture(1, 501), "JPEG")}
    pool |= {f"{folder}/twin.png": encoded(picture(0, number)) for folder, number in (("a", 502), ("b", 503))}
    write_folder(root / "seed", seed)
    write_folder(root / "pool", pool)
    write_tar(root / "test.tar", test)
    names = {"0": "heron", "1": LABEL, "2": "wren"}
    (root / "labels.csv").write_text("path,label\n" + "".join(f"{name},{names[name[0]]}\n" for name in seed))
    arguments = {"exclude": root / "test.tar", "seed_labels": root / "labels.csv", "until": "select"}
    settings = tiny_settings | {"score.ecle": False, "select.where": "width >= 48"}
    curate.run(root / "seed", root / "pool", 12, root / "it's a run", settings=settings, **arguments)
    return root / "it's a run"


@pytest.fixture(scope="session")
def many(mixed, tmp_path_factory):
    """That run with all the picks that it can have, which is more than one page of them."""
    root = shutil.copytree(mixed, tmp_path_factory.mktemp("many") / "run")
    run = Run.read(str(root))
    settings = {"score.ecle": False} | {f"encoder.{name}": value for name, value in run.settings.encoder if value}
    inputs = run.inputs
    arguments = {"seed_labels": inputs.seed_labels, "exclude": inputs.exclude, "strategy": "random", "until": "select"}
    curate.run(inputs.seed_set, inputs.pools, 100, root, settings=settings, **arguments)
    return root


@pytest.fixture
def copied(mixed, tmp_path):
    """That run, to change."""
    return shutil.copytree(mixed, tmp_path / mixed.name)


@pytest.fixture(scope="package")
def browser(tmp_path_factory):
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver on PATH")
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium  # given both, Selenium starts no manager that would download or report
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", "--window-size=1280,900"]
    flags += [f"--user-data-dir={tmp_path_factory.mktemp('profile')}"]
    for flag in flags + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser
