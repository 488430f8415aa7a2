import shutil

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
