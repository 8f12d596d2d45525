import pytest
from hypothesis import settings

import jointsurv as js

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=15, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def private_study_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JOINTSURV_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("MPLBACKEND", "agg")


@pytest.fixture(scope="session")
def pbc():
    return js.datasets.pbc()


@pytest.fixture(scope="session")
def bili(pbc):
    return js.mixed_model(pbc, "log(bili) ~ year")
