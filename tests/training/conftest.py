import pytest

from tests.pictures import pictures, write_folder


@pytest.fixture(scope="session")
def labelled(tmp_path_factory):
    """`train/` and `test/`, with a folder for each of the task's three seed kinds."""
    root = tmp_path_factory.mktemp("labelled")
    for name, start in (("train", 1000), ("test", 2000)):
        write_folder(root / name, {f"kind{file[0]}/{file}": data for file, data in pictures([6] * 3, start).items()})
    return root


@pytest.fixture
def scratch():
    """Settings for a tiny ResNet from random weights."""
    return {"encoder.model": "test_resnet", "encoder.weights": None, "scorer.epochs": 2, "score.views": 2}
