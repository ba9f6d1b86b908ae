import os
from pathlib import Path

import pytest
from hypothesis import settings

# Before torch loads. Tiny models gain nothing from threads, and test processes run side by side.
os.environ["OMP_NUM_THREADS"] = "1"

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["OPBENCH_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared():
    """The folder beside the checkout with the authors' golden vectors and real sample files."""
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "reference").is_dir():
        pytest.skip("../shared is absent")
    return folder
