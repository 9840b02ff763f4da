"""Paths as Windows spells them, with `ntpath` standing in for `os.path`."""

import ntpath
import os
from types import SimpleNamespace

import pytest

from curate import storage
from curate.data import locations
from curate.data.sources import path_lists
from curate.errors import InputError
from curate.storage import lock, stores


@pytest.fixture
def windows(monkeypatch):
    for module in (stores, locations, path_lists):
        monkeypatch.setattr(module, "os", SimpleNamespace(**vars(os) | {"path": ntpath}))


@pytest.mark.parametrize("typed", [r"C:\data\a.tar", r"C:/data\x\..\a.tar", "C://data/a.tar", "file:///C:/data/a.tar"])
def test_one_spelling(windows, typed):
    assert storage.absolute(typed) == "C:/data/a.tar"


def test_folders_patterns_and_drives(windows):
    assert locations.split("C:/a.tar") == ("C:/", "a.tar")
    assert storage.join("C:/", "a.tar") == "C:/a.tar"
    assert locations.root_of(storage.absolute(r"C:\data\*.jpg")) == "C:/data"
    assert locations.root_of(storage.absolute(r"\\nas\share\*\a.jpg")) == "//nas/share"
    seed = locations.real_location(r"C:\data\seed")
    assert storage.join(locations.real_location(r"C:\data"), "seed") == seed
    assert locations.is_inside(seed, locations.real_location("C:\\"))


def test_rows_of_a_list(windows):
    for cell, path, base in [
        (r"sub\a.jpg", "C:/data/sub/a.jpg", "C:/data"),
        (r"C:\other\a.jpg", "C:/other/a.jpg", "C:/"),
        (r"D:\other\a.jpg", "D:/other/a.jpg", "D:/"),
        (r"\\nas\share\a.jpg", "//nas/share/a.jpg", "//nas/share/"),
    ]:
        assert path_lists.resolve(cell, "C:/data") == path
        assert path_lists._common_folder(path, "C:/data") == base


def test_parts_on_a_disk_are_refused(monkeypatch, tmp_path):
    monkeypatch.setattr(lock, "sys", SimpleNamespace(platform="win32"))
    with pytest.raises(InputError, match="On Windows"), lock.locked(str(tmp_path), shared=True):
        pass
