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


@pytest.fixture(scope="session")
def joint(pbc, bili):
    return js.joint_model(pbc, "trt + age", marker=bili)


@pytest.fixture(scope="session")
def weibull(pbc, bili):
    return js.joint_model(pbc, "trt + age", marker=bili, baseline="weibull")


@pytest.fixture(scope="session")
def two_causes():
    cohort = js.datasets.pbc(competing=True)
    return js.joint_model(cohort, "age", marker=js.mixed_model(cohort, "log(bili) ~ year"))


@pytest.fixture(scope="session")
def rebuild(pbc):
    """A cohort from an edited copy of the PBC visit table."""

    def build(edit=lambda table: table, **options):
        roles = {"time": "year", "exit": "years", "event": "death", **options}
        return js.Cohort(edit(pbc.visits.copy()), **roles)

    return build
