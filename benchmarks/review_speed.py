"""How soon `curate review` shows a large run in Chromium, and how long an answer takes to be saved.

    python benchmarks/review_speed.py [--picks 50000]

The images are small generated ones, embedded by a tiny untrained encoder. It needs chromium and chromedriver.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
import safetensors.torch
import timm
from measuring import photo, write_tar
from selenium import webdriver

import curate
from curate.runfolder.answers import record_answers
from curate.runfolder.record import Run

CLASSES = 10


def make_run(root: Path, picks: int) -> list[str]:
    """Returns the ids of its picks."""
    photos = [photo(number, (64, 48)) for number in range(500)]
    safetensors.torch.save_file(timm.create_model("test_vit").state_dict(), root / "tiny.safetensors")
    write_tar(root / "seed.tar", photos[:100])
    (root / "labels.csv").write_text("path,label\n" + "".join(f"{n:06d}.jpg,kind {n % CLASSES}\n" for n in range(100)))
    for start in range(0, picks, 1000):
        write_tar(root / "pool" / f"{start}.tar", (photos[100 + row % 400] for row in range(1000)))
    settings = {"encoder.model": "test_vit", "encoder.weights": str(root / "tiny.safetensors")}
    settings |= {"encoder.image_size": 32, "filter.duplicates": False, "select.strategy": "random"}
    arguments = {"settings": settings, "seed_labels": root / "labels.csv", "until": "select"}
    return curate.run(root / "seed.tar", root / "pool", picks, root / "run", **arguments).picks["id"].to_pylist()


def chromium() -> webdriver.Chrome:
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--disable-component-update"]
    for flag in flags + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


def measure(browser: webdriver.Chrome, run: Path, answered: int) -> None:
    def wait_for(condition: str) -> None:
        while not browser.execute_script(f"return Boolean({condition})"):
            time.sleep(0.02)

    @contextmanager
    def timed(what: str) -> Iterator[None]:
        began = time.perf_counter()
        used = sum(server.cpu_times()[:2])
        yield
        print(
            f"  {what:24} {time.perf_counter() - began:5.2f} s, server CPU {sum(server.cpu_times()[:2]) - used:5.2f} s"
        )

    print(f"With {answered:,} answers:")
    command = [sys.executable, "-m", "curate_cli", "review", run]
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            with timed("until the link"):
                link = server.stdout.readline().decode().strip()
            with timed("until the first picks"):
                browser.get(link)
                wait_for("document.querySelector('.pick') && document.querySelector('.strip img').naturalWidth")
            browser.find_element("id", "start").click()
            wait_for("document.querySelector('#viewer[open]')")
            with timed("until an answer is saved"):
                webdriver.ActionChains(browser, duration=0).send_keys("n").perform()
                wait_for(f"document.querySelector('#answered').textContent.startsWith('{answered + 1:,} ')")
            print(f"  {'server memory':24} {server.memory_info().rss / 1e9:5.2f} GB")
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picks", type=int, default=50_000)
    picks = parser.parse_args().picks
    with tempfile.TemporaryDirectory() as scratch:
        ids = make_run(Path(scratch), picks)
        run = Path(scratch, "run")
        with chromium() as browser:
            measure(browser, run, 0)
            answers = {image: f"kind {rank % CLASSES}" for rank, image in enumerate(ids[:-100])}
            record_answers(Run.read(str(run)), answers)
            measure(browser, run, len(answers))


if __name__ == "__main__":
    main()
