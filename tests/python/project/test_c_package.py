"""What `cmake --install` gives, as an application's build sees it."""

import os
import re
import subprocess

import numpy as np
import pytest

import doc_examples
import oarlock
from models import MLP, mlp, parse, random
from processes import PATIENCE, PROGRAM
from tools.paths import ROOT

# Those of OARLOCK_1.0. Applications link to them, so none may ever go.
FUNCTIONS = """
    call_allocate_output call_check_stop call_parallel_for call_set_output
    cancellation_create cancellation_release cancellation_request
    devices dtype_name dtype_size error_message fail find_input find_output inference_set_output
    node_attribute node_float node_int node_string pool_create pool_release
    program_open program_open_memory program_release program_save program_signature
    register_operator
    session_create session_open session_open_memory session_placement session_release session_run
    session_run_async session_run_into session_signature session_trim session_update_weights
    task_drop task_run
    value_borrow value_copy value_count value_device value_from_items value_from_strings value_item
    value_kind value_read value_release value_string value_tensor
    version
    weights_create weights_get weights_load weights_names weights_release weights_remove
    weights_save weights_set
"""
STRICT = "-Wall -Wextra -Wpedantic -Wshadow -Werror"
SCALE = parse("""(float[4] x) => (float[4] y) {
    a = com.example.Scale<factor = 1.5>(x)
    y = Relu(a)
}""")


def run(*command, **environment):
    result = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=PATIENCE
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """It is moved after it is installed, since a package must not depend on its prefix."""
    folder = tmp_path_factory.mktemp("package")
    run("cmake", "--install", PROGRAM.parent, "--prefix", folder / "first")
    [found] = (folder / "first").rename(folder / "prefix").rglob("liboarlock.so.1")
    return found


def test_it_exports_the_c_interface_and_nothing_else(library):
    symbols = {line.split()[0] for line in run("nm", "-DP", "--defined-only", library).splitlines()}
    names = {f"oarlock_{name}" for name in FUNCTIONS.split()}
    assert symbols - {"OARLOCK_1.0"} == {f"{name}@@OARLOCK_1.0" for name in names}
    header = (ROOT / "include/oarlock/oarlock.h").read_text()
    assert set(re.findall(r"^OARLOCK_API [^(]*?(\w+)\(", header, re.MULTILINE)) == names
    assert "soname: [liboarlock.so.1]" in run("readelf", "-d", library)


@pytest.mark.unsanitized
@pytest.mark.parametrize("language", ["c", "cpp"])
def test_the_examples_build_with_cmake(library, language, tmp_path):
    prefix = next(parent for parent in library.parents if parent.name == "prefix")
    source = ROOT / "examples" / language
    options = ["-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}"]
    run("cmake", "-S", source, "-B", tmp_path, *options, CFLAGS=STRICT, CXXFLAGS=STRICT)
    run("cmake", "--build", tmp_path)
    (tmp_path / "scale.onnx").write_bytes(SCALE)
    assert run(tmp_path / "custom_operator", tmp_path / "scale.onnx").strip() == "0 3 0 6"
    if language == "c":
        x = random(1, 64)
        oarlock.compile(MLP).save(tmp_path / "mlp.oar")
        title, numbers = run(tmp_path / "run", tmp_path / "mlp.oar", *map(str, x[0])).split(":")
        assert title == "y, float32[batch, 32]"
        np.testing.assert_allclose(np.array(numbers.split(), float), mlp(x)[0], atol=1e-4)


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("language", "compiler"), [("c", "cc -std=c99"), ("cpp", "c++ -std=c++17")]
)
def test_the_manuals_programs_build_with_pkg_config(
    library, language, compiler, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PKG_CONFIG_PATH", str(library.parent / "pkgconfig"))
    assert run("pkg-config", "--modversion", "oarlock").strip() == oarlock.__version__
    flags = run("pkg-config", "--cflags", "--libs", "oarlock").split()
    [code] = re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / "docs/c-api.md").read_text())
    (tmp_path / f"main.{language}").write_text(code)
    run(*compiler.split(), *STRICT.split(), f"main.{language}", *flags, "-o", "main")

    doc_examples.write_files(tmp_path)
    y = oarlock.Session("model.onnx").run({"x": np.zeros((1, 3, 16, 16), np.float32)})["y"]
    printed = run("./main", LD_LIBRARY_PATH=str(library.parent))
    assert float(printed) == pytest.approx(y[0, 0], rel=1e-4)
