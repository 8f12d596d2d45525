import subprocess
import sys

import joblib
import numpy as np
import pytest
from distributed import Client
from numpy.testing import assert_allclose

import jointsurv as js
from jointsurv.simulate import cache, run_study, scenario


class Normal:
    def sample(self, rng):
        return rng.normal(1, 1, 25)


def sample_mean(values):
    return {"estimate": values.mean(), "se": 0.2, "truth": 1}


def test_table_has_the_known_behaviour_of_a_mean():
    row = (
        run_study({"normal": Normal()}, {"mean": sample_mean}, replicates=2000, n_jobs=1)
        .table()
        .iloc[0]
    )
    known = {"bias": 0, "empirical_se": 0.2, "rmse": 0.2, "coverage": 0.95}
    assert all(abs(row[name] - value) < 3 * row[f"{name}_mc"] for name, value in known.items())
    errors = np.array([0.2, 0.2 / np.sqrt(2), 0.2 / np.sqrt(2), np.sqrt(0.95 * 0.05)]) / np.sqrt(
        2000
    )
    assert_allclose(row[[f"{name}_mc" for name in known]], errors, rtol=0.12)


def test_failed_fits_are_counted_and_other_errors_stop_the_study():
    def fragile(values):
        if values[0] > 1:
            raise js.ConvergenceError("too large")
        return sample_mean(values)

    estimators = {"fragile": fragile, "first": lambda values: {"large": values[0] > 1}}
    study = run_study({"normal": Normal()}, estimators, replicates=40, n_jobs=1)
    assert study.table().loc[("normal", "fragile"), "failed"] == study.results["large"].sum() > 0
    with pytest.raises(ZeroDivisionError):
        run_study({"normal": Normal()}, {"bug": lambda values: 1 / 0}, replicates=2, n_jobs=1)


def test_one_worker_two_workers_and_dask_give_identical_numbers():
    designs = {("slope", case): scenario("slope", case, n=200) for case in (1, 2)}
    estimators = {
        "default": lambda c: js.average_effect(c, "z", marker=js.mixed_model(c, "marker ~ time"))
    }

    def run(n_jobs):
        options = {"names": ("hazard", "case"), "cache": False, "n_jobs": n_jobs}
        return run_study(designs, estimators, replicates=3, **options).results

    serial = run(1)
    assert serial["failure"].isna().all()
    assert serial.equals(run(2))
    cluster = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "dashboard_address": None,
        "host": "127.0.0.1",
    }
    with Client(**cluster), joblib.parallel_config(backend="dask"):
        assert serial.equals(run(-1))


def test_an_interrupted_study_resumes_and_changed_code_starts_afresh(tmp_path, monkeypatch):
    log = tmp_path / "calls"

    def calls(estimator):
        log.write_text("", encoding="utf-8")
        study = run_study({"normal": Normal()}, {"mean": estimator}, replicates=10, n_jobs=1)
        return len(log.read_text(encoding="utf-8")), study.results

    def logged(values):
        if len(log.read_text(encoding="utf-8")) == 6:
            raise KeyboardInterrupt
        log.write_text(log.read_text(encoding="utf-8") + "x", encoding="utf-8")
        return sample_mean(values)

    with pytest.raises(KeyboardInterrupt):
        calls(logged)
    count, resumed = calls(logged)
    assert (count, calls(logged)[0]) == (4, 0)
    assert resumed.equals(calls(sample_mean)[1])
    monkeypatch.setattr(cache, "_code_version", lambda: b"edited")
    with pytest.raises(KeyboardInterrupt):
        calls(logged)


def test_the_key_follows_what_a_function_reads_and_is_the_same_in_every_process():
    def key(shift, body="x + SHIFT"):
        script = (
            "from jointsurv.simulate import cache, scenario\n"
            f"SHIFT = {shift}\ndef inner(x): return {body} if x in {{'a', 'b', 'c'}} else 0\n"
            "print(cache.fingerprint(scenario('slope', 1), lambda x: inner(x)))"
        )
        return subprocess.run(
            [sys.executable, "-c", script], capture_output=True, check=True
        ).stdout

    keys = [key(1), key(1), key(2), key(1, "x - SHIFT")]
    assert keys[0] == keys[1]
    assert len(set(keys)) == 3


@pytest.mark.parametrize("paired", [False, True])
def test_designs_share_random_numbers_only_when_paired(paired):
    designs = {"one": Normal(), "other": Normal()}
    study = run_study(designs, {"mean": sample_mean}, replicates=3, n_jobs=1, paired=paired)
    assert study.table()["mean"].nunique() == (1 if paired else 2)
