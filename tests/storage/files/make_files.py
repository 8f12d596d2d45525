"""Add a file for each model of tests/saved_models.py that has none, with what it must predict.

Run it from tests/, as `python -m storage.files.make_files`. It never replaces a file: those here
were written by earlier releases, and every later one must read them.
"""

import json
from pathlib import Path

from saved_models import MODELS, predictions

for name, make in MODELS.items():
    path = Path(__file__).with_name(name.replace(" ", "_") + ".jointsurv")
    if not path.exists():
        fit = make()
        fit.save(path)
        tables = {"tidy": fit.tidy()[["estimate", "se"]], **predictions(fit)}
        numbers = {
            key: table.select_dtypes("number").rename(columns=str).to_dict("list")
            for key, table in tables.items()
        }
        path.with_suffix(".json").write_text(json.dumps(numbers) + "\n", encoding="utf-8")
