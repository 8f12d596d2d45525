"""Files that earlier releases wrote. Mend the reader, never the files."""

import json
import zipfile
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import jointsurv as js
from jointsurv.storage.models import KINDS
from saved_models import predictions

FILES = sorted(Path(__file__).with_name("files").glob("*.jointsurv"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_an_old_file_predicts_what_its_fit_did(path):
    model = js.load(path)
    tables = {"tidy": model.tidy(), **predictions(model)}
    simulated = hasattr(model, "predict_marker")
    for name, columns in json.loads(path.with_suffix(".json").read_text(encoding="utf-8")).items():
        table = tables[name].rename(columns=str)
        for column, expected in columns.items():
            # A later release may integrate more finely, and simulate with other draws.
            drawn = simulated and column in ("lower", "upper")
            rtol, atol = (1e-9, 0) if name == "tidy" else (0.1, 0.03) if drawn else (1e-3, 2e-4)
            assert_allclose(table[column], expected, rtol, atol, err_msg=f"{name}: {column}")
    assert model.summary().title in repr(model)


def test_there_is_a_small_file_of_every_kind():
    def kind(path):
        with zipfile.ZipFile(path) as file:
            return json.loads(file.read("model.json"))["kind"]

    assert set(map(kind, FILES)) == set(KINDS)
    assert max(path.stat().st_size for path in FILES) < 100_000
