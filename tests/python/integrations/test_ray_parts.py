"""The parts of oarlock.ray that need no Ray: columns as feeds, and a node's one copy of a model."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import oarlock
from models import parse
from oarlock._columns import check_names, select, to_columns, to_feeds
from oarlock._machine_files import MachineFile


def inputs_of(kind):
    return oarlock.Session(parse(f"({kind} x) => ({kind} y) {{ y = Identity(x) }}")).inputs


def lists(*rows):
    """A column of lists, as Ray gives it."""
    return np.fromiter(map(np.array, rows), object)


@pytest.mark.parametrize(
    ("kind", "column", "expected"),
    [
        ("float[n]", np.array([0.1, 2]), np.float32([0.1, 2])),
        ("int32[n]", np.array([1.0, -2.0]), np.int32([1, -2])),
        ("float[n, 2]", lists([1, 2], [3, 4]), np.float32([[1, 2], [3, 4]])),
        ("int64[n, 2, 1]", lists(lists([1], [2])), np.int64([[[1], [2]]])),
        ("string[n]", np.array(["a", "bc"], object), np.array(["a", "bc"], object)),
    ],
)
def test_a_column_takes_the_type_of_its_input(kind, column, expected):
    feeds = to_feeds({"c": column, "other": None}, inputs_of(kind), {"x": "c"})
    assert list(feeds) == ["x"]
    assert_array_equal(feeds["x"], expected, strict=True)


@pytest.mark.parametrize(
    ("kind", "batch", "message"),
    [
        ("int8[n]", {"x": np.array([300])}, "'x' has int64 values .* cannot hold"),
        ("int64[n]", {"x": np.array([1, np.nan])}, "cannot hold"),
        ("float[n]", {"x": np.array(["a", None])}, "cannot hold"),
        ("float[n, m]", {"x": lists([1], [1, 2])}, "'x' differ in shape"),
        ("float[n]", {"c": np.zeros(1)}, "needs a column 'x', but there are only 'c'"),
    ],
)
def test_columns_that_do_not_fit(kind, batch, message):
    with pytest.raises(oarlock.InputError, match=message):
        to_feeds(batch, inputs_of(kind), {})


def test_an_optional_input_needs_no_column():
    assert to_feeds({"c": np.zeros(1)}, inputs_of("optional(float[n])"), {}) == {}


def test_mistakes_in_names_and_outputs():
    with pytest.raises(oarlock.InputError, match="did you mean 'x'"):
        check_names("input", ["X"], inputs_of("float[n]"))
    with pytest.raises(oarlock.InputError, match="keep= needs a column 'd'"):
        select({"c": np.zeros(1)}, ["d"])
    with pytest.raises(oarlock.InputError, match="not one row for each of the batch's 2"):
        to_columns({"y": np.zeros((1, 2))}, {"y": "y"}, rows=2)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / f"oarlock-models-{os.getuid()}"


def test_a_file_is_fetched_once_and_lasts_while_it_is_held(folder):
    first = MachineFile("a", lambda: b"contents")
    second = MachineFile("a", pytest.fail)
    first.release()
    MachineFile("b", lambda: b"").release()
    assert Path(second.path).read_bytes() == b"contents"
    del second
    assert list(folder.iterdir()) == []


def test_what_killed_processes_left_is_used_or_removed(folder):
    folder.mkdir(0o700)
    for name in ("a", "b", "a.partial"):
        (folder / name).write_bytes(b"left")
    file = MachineFile("a", pytest.fail)
    assert list(folder.iterdir()) == [Path(file.path)]


def test_a_failed_fetch_leaves_no_file_to_be_trusted(folder):
    with pytest.raises(ZeroDivisionError):
        MachineFile("a", lambda: 1 / 0)
    file = MachineFile("a", lambda: b"whole")
    assert Path(file.path).read_bytes() == b"whole"


def test_a_folder_that_others_can_write_is_refused(folder):
    folder.mkdir()
    folder.chmod(0o777)
    with pytest.raises(oarlock.DeviceError, match="not a private folder"):
        MachineFile("a", pytest.fail)
