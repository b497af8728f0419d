import os
from pathlib import Path

import pytest
import torch

from helpers import CHECKOUT, tiny_split

torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="20 random sequences and 20 kills")


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("CAPSWITCH_TEST_DATA", CHECKOUT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"no real data in {folder}; set CAPSWITCH_TEST_DATA")
    return folder.resolve()


@pytest.fixture
def split(tmp_path):
    return tiny_split(tmp_path)
