"""R's answers on the bundled cohorts."""

import json
from pathlib import Path


def reference(name):
    return json.loads(
        (Path(__file__).parent / "reference" / f"{name}.json").read_text(encoding="utf-8")
    )
