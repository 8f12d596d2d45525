import os
import runpy
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

pytest.importorskip("sphinx")
HOOKS = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "book/_ext/bookext.py"))


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(
        os, "environ", {k: v for k, v in os.environ.items() if k not in HOOKS.RESTRICTED}
    )
    (tmp_path / "project").mkdir()
    (tmp_path / "real.csv").write_text("RID\n1\n", encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "project"


def start(project, build):
    config = SimpleNamespace(html_theme_options={}, latex_elements={})
    HOOKS.key_caches(SimpleNamespace(srcdir=project, outdir=build / "html"), config)
    return config


@pytest.mark.parametrize("variable", HOOKS.RESTRICTED)
def test_a_private_build_stays_out_of_the_project(project, variable):
    os.environ[variable] = "real.csv"
    with pytest.raises(SystemExit, match="--path-output"):
        start(project, project / "_build")
    assert list(project.iterdir()) == []


def test_it_shares_no_cache_and_cannot_be_committed(project):
    public, private = (project.parent / name / "_build" for name in ("public", "private"))
    public_cache = Path(start(project, public).nb_execution_cache_path)
    public_cache.mkdir(parents=True)
    os.environ["JOINTSURV_ADNI"] = "real.csv"
    with pytest.raises(SystemExit, match="folder of its own"):
        start(project, public)
    config = start(project, private)
    assert Path(config.nb_execution_cache_path).is_relative_to(private)
    assert Path(config.nb_execution_cache_path).name != public_cache.name
    assert Path(os.environ["JOINTSURV_CACHE"]).is_relative_to(private)
    assert os.environ["JOINTSURV_ADNI"] == str(project.parent / "real.csv")
    assert "Do not publish" in config.html_theme_options["announcement"]

    subprocess.run(["git", "init", "-q"], cwd=private.parent, check=True)
    assert subprocess.check_output(["git", "status", "--porcelain"], cwd=private.parent) == b""

    (project.parent / "real.csv").write_text("RID\n2\n", encoding="utf-8")
    assert start(project, private).nb_execution_cache_path != config.nb_execution_cache_path
    del os.environ["JOINTSURV_ADNI"]
    with pytest.raises(SystemExit, match="holds a private build"):
        start(project, private)


@pytest.mark.parametrize(
    ("path", "message"), [("project", "could be committed"), ("no", "not exist")]
)
def test_the_data_must_exist_outside_the_project(project, path, message):
    os.environ["JOINTSURV_HICDEP"] = path
    with pytest.raises(SystemExit, match=message):
        start(project, project.parent / "private" / "_build")
