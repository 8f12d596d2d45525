"""CPU time on one thread, of a Python call and of an R call on the same tables."""

import os
import shutil
import subprocess
import tempfile
import time
import tracemalloc
from pathlib import Path
from statistics import median

from threadpoolctl import threadpool_limits

RSCRIPT = os.environ.get("RSCRIPT") or shutil.which("Rscript")


def python_seconds(call, repeats=7):
    """The median over `repeats` calls, after one that loads the compiled kernels."""
    seconds = []
    with threadpool_limits(1):
        for _ in range(repeats + 1):
            start = time.process_time()
            call()
            seconds.append(time.process_time() - start)
    return median(seconds[1:])


def peak_megabytes(call):
    """The most that a call holds at once, beyond what was held before it."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def r_seconds(call, tables, setup="", repeats=7, loops=1):
    """The same for R code, which sees each data frame in `tables` by name. NaN without R.

    R's clock ticks in milliseconds, so a quick call is timed over several `loops`.
    """
    if RSCRIPT is None:
        return float("nan")
    with tempfile.TemporaryDirectory() as folder:
        lines = ["suppressMessages({library(lme4); library(survival)})"]
        for name, table in tables.items():
            table.to_csv(Path(folder) / f"{name}.csv", index=False)
            lines.append(f'{name} <- read.csv("{name}.csv")')
        timed = f"replicate({repeats + 1}, sum(system.time(for (i in 1:{loops}) {call})[1:2]))"
        (Path(folder) / "timed.R").write_text(
            "\n".join([*lines, setup, f"cat(median({timed}[-1]))"]), encoding="utf-8"
        )
        one_thread = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        run = subprocess.run(
            [RSCRIPT, "timed.R"],
            cwd=folder,
            env=one_thread,
            capture_output=True,
            text=True,
            check=True,
        )
    return float(run.stdout.split()[-1]) / loops
