import pytest

import jointsurv as js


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
