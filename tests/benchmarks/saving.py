"""The size of a saved joint model, and the time to write and read it."""

import tempfile
from functools import partial
from pathlib import Path

from timing import python_seconds

import jointsurv as js

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.jointsurv"
        for size in (500, 20_000):
            cohort = js.simulate.joint_design(n=size).sample(0)
            fit = js.joint_model(cohort, "trt", marker=js.mixed_model(cohort, "marker ~ time"))
            save, load = (python_seconds(partial(call, path)) for call in (fit.save, js.load))
            print(
                f"{size:,} subjects: {path.stat().st_size / 1000:.1f} kB, "
                f"load {1000 * load:.0f} ms, save {1000 * save:.0f} ms"
            )
