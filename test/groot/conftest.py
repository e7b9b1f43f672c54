import shutil
from functools import cache

import pytest

from support.devices import torch_device
from support.groot import write_tiny


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a release's tiny seeded checkpoint. Do not change it."""
    return cache(lambda version: write_tiny(version, tmp_path_factory.mktemp(version)))


@pytest.fixture
def copied(tiny, tmp_path):
    """A copy of it to change."""
    return lambda version: shutil.copytree(tiny(version), tmp_path / version, symlinks=True)


@pytest.fixture
def device():
    with torch_device() as device:
        yield device
