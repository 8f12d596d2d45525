import numpy as np
import pandas as pd
import pytest

import jointsurv as js


@pytest.fixture(scope="session")
def sample():
    design = js.simulate.SwissLikeDesign(300, incident=0.2, ccr5_effect=2)
    return design.sample(np.random.default_rng(1))


@pytest.fixture(scope="session")
def tables(sample):
    """The sample's visits and subjects. Change them with `assign`, never in place."""
    return sample.cohort.visits, sample.cohort.subjects.reset_index()


@pytest.fixture(scope="session")
def latent(sample):
    return js.infection_dates(sample.cohort, treated="treated")


@pytest.fixture(scope="session")
def published(sample):
    return js.infection_dates(sample.cohort, treated="treated", method="taffe_may")


@pytest.fixture(scope="session")
def ragged(tables):
    """The sample, and one more person for each way of having too little."""
    visits, subjects = tables
    more = pd.DataFrame(
        [
            (1000, -8.0, 4.0, np.nan),  # one count
            (1001, -8.0, 4.0, 4.5),  # treated before any count
            (1002, np.nan, 4.0, np.nan),  # no window
            (1003, -8.0, 4.0, np.nan),  # counts missing
            (1004, 4.7, 4.9, np.nan),  # a known date, and a count too soon after it
        ],
        columns=["id", "earliest", "latest", "treated"],
    ).assign(exit=9.0, event=0, ccr5=0)
    counts = pd.DataFrame({"id": more["id"], "time": 5.0, "cd4": [300, 300, 300, np.nan, 600]})
    return js.Cohort(pd.concat([visits, counts]), pd.concat([subjects, more]), unit="years")
