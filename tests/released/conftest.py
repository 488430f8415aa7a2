import shutil
from importlib.metadata import version

import pytest
from released import inputs


@pytest.fixture(scope="session")
def small_inputs(tmp_path_factory):
    inputs.write(folder := tmp_path_factory.mktemp("small"), inputs.small())
    return folder


@pytest.fixture(scope="session")
def large_inputs(tmp_path_factory):
    inputs.write(folder := tmp_path_factory.mktemp("large"), [*inputs.small(), *inputs.large()])
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def as_installed_for_the_release(name):
    """What the release stored of these holds objects of tokenizers 1, which it required."""
    if name in ("BertTokenizer", "WordpieceTokenizer") and version("tokenizers").startswith("0."):
        pytest.skip("the release never ran with tokenizers 0.x")
