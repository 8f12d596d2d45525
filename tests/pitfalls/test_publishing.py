"""Every analysis that has estimates can be put in a paper, and can be saved if it says so."""

import matplotlib.pyplot as plt
import pytest

import jointsurv as js
from analyses import ANALYSES
from jointsurv.inference.estimates import Estimates


@pytest.mark.parametrize("name", [n for n in ANALYSES if n != "trajectory_distances"])
def test_a_fit_reaches_a_paper_and_a_file(name, tmp_path):
    fit = ANALYSES[name](ANALYSES[name].cohort())
    if hasattr(fit, "save"):
        fit.save(tmp_path / "model")
        assert js.load(tmp_path / "model").summary().facts == fit.summary().facts
    if not (isinstance(fit, Estimates) and len(fit.coef)):
        pytest.skip("It has no coefficients.")
    js.write_table(fit.table(), tmp_path / "table.xlsx")
    assert "(95% CI " in fit.report()
    assert fit.plot_forest().has_data()
    plt.close("all")
