"""Progress in a log: what its lines say, and that they come whether or not the work advances."""

import logging
import queue
from logging.handlers import QueueHandler

import pytest

from curate import progress as module
from curate.progress import log, progress, under_way, working


@pytest.fixture
def next_line(monkeypatch, caplog):
    """Waits for the next line that begins with some words."""
    monkeypatch.setattr(module, "LINE_SECONDS", 0)
    monkeypatch.setattr(module, "TICK_SECONDS", 0.005)
    caplog.set_level(logging.INFO, "curate")
    records = queue.Queue()
    monkeypatch.setattr(log, "handlers", [QueueHandler(records)])

    def wait_for(start):
        while not (line := records.get(timeout=30).getMessage()).startswith(start):
            pass
        return line

    return wait_for


def test_work_that_never_reports_is_not_silent_and_the_innermost_job_speaks(next_line):
    with working("Fitting"):
        assert next_line("Fitting: ").endswith(" s so far")
        with progress("Reading", 4000) as advance:
            advance(1000)
            assert next_line("Reading: 1,000 of 4,000 images, ").endswith(" left")
        next_line("Fitting: ")


def test_images_are_counted_once_where_only_the_share_of_the_whole_is_known(next_line):
    with progress("Embedding") as advance:
        under_way(30)
        assert "left" not in next_line("Embedding: 30 images")
        advance(100, share=0.5)
        advance.start -= 600
        assert advance.line() == "Embedding: 100 images, 10.0 min so far, about 10.0 min left"
