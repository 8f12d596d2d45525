"""Files that are damaged, too large, too new, or written to run code."""

import copy
import io
import json
import os
import pickle
import struct
import sys
import zipfile

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import jointsurv as js
from jointsurv.storage import archive
from saved_models import MODELS, mixed, newcomers


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    path = tmp_path_factory.mktemp("sound") / "model.jointsurv"
    mixed("log(bili) ~ year + I(sex == 'f')").save(path)
    return path


def members_of(path):
    with zipfile.ZipFile(path) as file:
        return {name: file.read(name) for name in file.namelist()}


def written(path, members):
    with zipfile.ZipFile(path, "w") as file:
        for name, content in members.items():
            file.writestr(name, content)
    return path


@pytest.fixture
def edited(sound, tmp_path):
    def edit(change=lambda document: None, more=()):
        members = members_of(sound)
        change(document := json.loads(members["model.json"]))
        members["model.json"] = json.dumps(document)
        return written(tmp_path / "edited", members | dict(more))

    return edit


class Trap:
    """Unpickling it makes a folder."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_no_pickle_is_read(tmp_path, edited):
    trap = Trap(tmp_path / "sprung")
    (tmp_path / "pickle").write_bytes(pickle.dumps(trap))
    with pytest.raises(js.ModelFileError, match="not a saved model"):
        js.load(tmp_path / "pickle")
    np.save(stream := io.BytesIO(), np.array([trap]), allow_pickle=True)
    with pytest.raises(js.ModelFileError, match="does not hold the doubles"):
        js.load(edited(more={"arrays/0.npy": stream.getvalue()}))
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    "code",
    [
        "_0 + __import__('os').mkdir(TRAP)",
        "eval(_0)",
        "open(TRAP, 'w').write(_0)",
        "np.save(TRAP, _0)",
        "_0.tofile(TRAP)",
        "_0.to_csv(TRAP)",
        "_method(_0, 'to_csv', TRAP)",
        "_0.map(eval)",
        "_0.__class__",
        "np.log.__call__(_0)",
        "ifelse(_0, np.log, np.log)[0](TRAP)",
        "(lambda: _0)()",
        "[x for x in _0]",
        "f'{_0}'",
        "(x := _0)",
        "_0; import os",
        "np.exp(_0, out=_0)",
        "np.round(_0, **{'out': _0})",
        "np.round(_0, 0, _0)",
        "_0 - _0.mean()",
        "_7",
        # Short texts that ask for endless time or memory.
        "_0 + 9 ** 9 ** 9 ** 9",
        "_0 + (1 << 10000000000)",
        "_0.isin(list(range(1000000000000)))",
        "_0.isin(np.arange(1e12))",
        "_0.isin([0] * 10000000000)",
        "_0.astype('U999999999')",
        "np.array(_0, dtype='U999999999')",
        "np.array(_0, 'U999999999')",
        "_0[:, None, None] + _0[:, None]",
        "powers(_0, 1000000000)",
        "bs(_0, [0, 1], 1000000)",
        "ns(ns(_0, [0, 1]), [0, 1])",
        pytest.param("-" * 9000 + "_0", id="deep"),
        pytest.param("_0" + " + 1" * 9000, id="long"),
    ],
)
def test_an_expression_outside_the_language_is_refused_on_loading(code, edited, tmp_path):
    code = code.replace("TRAP", repr(str(tmp_path / "sprung")))
    with pytest.raises(js.ModelFileError, match="damaged"):
        js.load(edited(lambda document: document["response"].update(frozen=code)))
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    "code", ["_0 * 10000000000", "np.multiply(_0, 10000000000)", "'%9999999999s' % _0"]
)
def test_text_cannot_be_repeated_until_memory_is_full(code, edited):
    loaded = js.load(edited(lambda document: document["factors"][1].update(frozen=code)))
    with pytest.raises(js.FormulaError, match="Cannot evaluate"):
        loaded.predict(newcomers())


def test_a_formulas_text_is_not_run_either(edited, tmp_path):
    code = f"I(__import__('os').mkdir({str(tmp_path / 'sprung')!r}))"

    def change(document):
        document["response"]["text"] = code
        document["options"]["formula"] = f"bili ~ {code}"

    loaded = js.load(edited(change))
    assert len(loaded.predict(newcomers()))
    with pytest.raises(js.FormulaError):
        loaded.refit(newcomers())
    assert not (tmp_path / "sprung").exists()


def test_loading_and_predicting_touch_nothing_but_the_file(sound):
    people, events = newcomers(), []
    js.load(sound).predict(people)
    watching = [True]
    sys.addaudithook(lambda event, args: watching and events.append((event, args)))
    js.load(sound).predict(people)
    watching.clear()
    assert [str(args[0]) for event, args in events if event == "open"] == [str(sound)]
    kinds = {event.partition(".")[0] for event, _ in events}
    assert not kinds & {"import", "os", "subprocess", "socket", "pickle", "ctypes"}
    assert {args[0].co_filename for event, args in events if event == "exec"} <= {"<formula>"}


def test_a_newer_file_asks_for_an_upgrade(edited):
    with pytest.raises(js.ModelFileError, match=r"version 2.*Upgrade jointsurv to '9.1'"):
        js.load(edited(lambda document: document.update(version=2, written_by="9.1", axis=None)))
    with pytest.raises(js.ModelFileError, match="no model of kind 'cure'; upgrade"):
        js.load(edited(lambda document: document.update(kind="cure")))


def test_a_field_that_a_later_release_adds_is_passed_over(edited, sound):
    assert repr(js.load(edited(lambda document: document.update(comment=1)))) == repr(
        js.load(sound)
    )


def test_an_oversized_file_is_refused_unread(sound, edited, tmp_path):
    with (tmp_path / "large").open("wb") as file:
        file.truncate(archive.MOST_BYTES + 1)
    content = bytearray(sound.read_bytes())
    struct.pack_into("<I", content, content.rindex(b"PK\x01\x02") + 24, 2**31)
    (tmp_path / "bomb").write_bytes(content)
    long = edited(more={"model.json": " " * (archive.MOST_DOCUMENT_BYTES + 1)})
    for path in (tmp_path / "large", tmp_path / "bomb", long):
        with pytest.raises(js.ModelFileError, match="too large"):
            js.load(path)


def test_sizes_that_a_file_only_claims_are_not_believed(edited):
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
    np.lib.format.write_array_header_1_0(stream := io.BytesIO(), header)
    for more in ({"arrays/0.npy": stream.getvalue()}, {"model.json": "[" * 100_000}):
        with pytest.raises(js.ModelFileError, match="damaged"):
            js.load(edited(more=more))
    with pytest.raises(js.ModelFileError, match="nodes"):
        js.load(edited(lambda document: document["groups"][0].update(nodes=[10**6] * 2)))


def test_a_changed_byte_or_a_cut_is_noticed_or_harmless(sound, tmp_path):
    content, path, rng = sound.read_bytes(), tmp_path / "damaged", np.random.default_rng(0)
    expected, refused = js.load(sound).tidy(), 0
    for place in rng.choice(len(content), 300, replace=False):
        changed = content[:place] + bytes([content[place] ^ 1 << place % 8]) + content[place + 1 :]
        for damaged in (changed, content[:place]):
            path.write_bytes(damaged)
            try:
                assert_frame_equal(js.load(path).tidy(), expected, check_exact=True)
            except js.ModelFileError:
                refused += 1
    assert refused > 450


def fields(value, path=()):
    """The path to each field, through the first entry of each list."""
    inner = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value[:1])
        if isinstance(value, list)
        else ()
    )
    for key, each in inner:
        yield (*path, key)
        yield from (
            fields(each, (*path, key)) if key not in ("training", "markers") or not path else ()
        )


@pytest.mark.parametrize(
    "name", ["mixed spline", "cox", "landmark stratified", "joint", "mixture with events", "dating"]
)
def test_a_wrong_field_gives_the_packages_own_error(name, tmp_path):
    MODELS[name]().save(tmp_path / "model")
    members, rng = members_of(tmp_path / "model"), np.random.default_rng(0)
    document, refused = json.loads(members["model.json"]), []
    wrong = [None, -1, 10**400, float("nan"), "text", [], {}, [[1]], {"array": "arrays/none"}]
    for path in rng.permutation(np.array(list(fields(document)), object))[:80]:
        owner = changed = copy.deepcopy(document)
        for key in path[:-1]:
            owner = owner[key]
        owner[path[-1]] = wrong[rng.integers(len(wrong))]
        try:
            repr(
                js.load(written(tmp_path / "edited", members | {"model.json": json.dumps(changed)}))
            )
        except js.ModelFileError:
            refused.append(path)
    assert len(refused) > 50


def test_a_missing_field_is_named(edited):
    with pytest.raises(js.ModelFileError, match=r"groups\[0\].scale should be present"):
        js.load(edited(lambda document: document["groups"][0].pop("scale")))


def test_a_failed_write_leaves_the_older_file_and_nothing_else(bili, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError("No space left on device")

    (tmp_path / "model").write_bytes(b"older")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        bili.save(tmp_path / "model")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"older"]
