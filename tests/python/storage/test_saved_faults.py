"""Files that are damaged or forged, writers that fail, and files that change under a session."""

import os
from pathlib import Path

import numpy as np
import pytest

import oarlock
from models import MLP, parse, random
from processes import run_python
from saved_files import SAMPLES, contents_of, description_of, with_description

SMALL = (SAMPLES / "version1.oar").read_bytes()
X = random(2, 1024)


def large(seed):
    """Its file is large enough to stay mapped."""
    w = random(1024, 1024, seed=seed)
    return oarlock.compile(
        parse("(float[n, 1024] x) => (y) { y = MatMul(x, w) }", weights={"w": w})
    )


def flipped(contents, position, bit=0):
    damaged = bytearray(contents)
    damaged[position] ^= 1 << bit
    return bytes(damaged)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_damage_to_any_byte_is_found():
    for position in range(len(SMALL)):
        with pytest.raises(oarlock.ModelError, match=r"damaged|version|not a \.oar"):
            oarlock.load(flipped(SMALL, position, position % 8))


def test_any_other_length_is_found():
    for length in range(8, len(SMALL)):
        with pytest.raises(oarlock.ModelError, match="cut off"):
            oarlock.load(SMALL[:length])
    for contents in (b"", SMALL[:5], SMALL + b"\0", flipped(SMALL, 1)):
        Path("odd.oar").write_bytes(contents)
        with pytest.raises(oarlock.ModelError, match=r"odd\.oar.*(\.oar file|damaged)"):
            oarlock.Session("odd.oar")


def test_a_newer_version_is_refused_by_name():
    Path("new.oar").write_bytes(with_description(SMALL, b"anything", version=7))
    with pytest.raises(oarlock.ModelError, match=r"new\.oar.*version 7.*version 1.*upgrade"):
        oarlock.Session("new.oar")


def test_what_a_newer_version_adds_is_refused_by_name():
    description = description_of(SMALL)
    assert with_description(SMALL, description) == SMALL
    for forged, message in [
        (description.replace(b"\x06matmul", b"\x06matmix"), "primitive 'matmix'"),
        (description.replace(b"\x06launch", b"\x06lounge"), "opcode 'lounge'"),
        (description + b"\x78\x01", "field 'Description.15'"),
    ]:
        with pytest.raises(oarlock.ModelError, match=f"{message}.*newer"):
            oarlock.load(with_description(SMALL, forged))


def test_verify_decides_whether_the_weights_are_checked():
    contents = contents_of(large(0))
    Path("model.oar").write_bytes(flipped(contents, len(contents) // 2))
    with pytest.raises(oarlock.ModelError, match=r"model\.oar.*checksum of the weights in bytes"):
        oarlock.Session("model.oar")
    assert oarlock.Session("model.oar", verify=False).run({"x": X})["y"].shape == X.shape
    with pytest.raises(oarlock.ModelError, match="checksum of its bytecode"):
        oarlock.Session(flipped(contents, -1), verify=False)


def test_what_only_the_fallback_needs_is_checked_when_it_does():
    model = parse(
        "(float[n, 1024] x, float[n, 1] z) => (y) { e = Exp(w) p = MatMul(x, e) y = Add(p, z) }",
        weights={"w": random(1024, 256)},
    )
    contents = contents_of(oarlock.compile(model))
    Path("model.oar").write_bytes(flipped(contents, len(contents) * 3 // 4))
    session = oarlock.Session("model.oar")
    session.run({"x": X, "z": random(2, 1)})
    with pytest.raises(oarlock.ModelError, match=r"model\.oar.*damaged"):
        session.run({"x": X, "z": random(1, 1)})


@pytest.mark.parametrize("stride", [7, pytest.param(1, marks=pytest.mark.slow)])
def test_forged_bytecode_with_good_checksums_is_refused_or_harmless(stride):
    counts = run_python(f"""
        from saved_files import *
        contents = (SAMPLES / "version1.oar").read_bytes()
        description, refused, ran = description_of(contents), 0, 0
        for position in range(0, len(description), {stride}):
            for change in (1, 2, 255):
                forged = bytearray(description)
                forged[position] = (forged[position] + change) % 256
                try:
                    program = oarlock.load(with_description(contents, forged))
                except oarlock.ModelError:
                    refused += 1
                    continue
                program.bytecode()
                for feeds, _ in SAMPLE_CASES:
                    try:
                        oarlock.Session(program, threads=1).run(feeds, timeout=0.1)
                        ran += 1
                    except oarlock.Error as error:
                        assert type(error) is not oarlock.Error, (position, change, error)
        print(refused, ran)
    """)
    assert min(map(int, counts.split())) > 100


def test_saving_over_an_open_file_does_not_disturb_its_session():
    large(0).save("model.oar")
    session = oarlock.Session("model.oar")
    before = session.run({"x": X})["y"]
    large(1).save("model.oar")
    np.testing.assert_array_equal(session.run({"x": X})["y"], before)
    assert not np.allclose(oarlock.Session("model.oar").run({"x": X})["y"], before)
    os.remove("model.oar")
    np.testing.assert_array_equal(session.run({"x": X})["y"], before)


@pytest.mark.parametrize(
    "change", ["os.truncate('m.oar', 4096)", "shutil.copy('new.oar', 'm.oar')"]
)
def test_a_file_that_is_rewritten_in_place_is_an_error(change):
    large(0).save("m.oar")
    large(1).save("new.oar")
    os.utime("m.oar", (0, 0))
    assert "m.oar' was overwritten" in run_python(f"""
        import shutil
        session = oarlock.Session("m.oar")
        {change}
        try:
            session.run({{"x": random(2, 1024)}})
        except oarlock.ModelError as error:
            print(error)
    """)


@pytest.mark.parametrize("weights", [None, "weights"])
@pytest.mark.parametrize("fate", ["SIG_IGN", "SIG_DFL"], ids=["full disk", "killed"])
def test_a_writer_that_fails_at_any_point_leaves_the_old_file(fate, weights):
    """At the limit on a file's size, a write fails or else its process is killed."""
    oarlock.compile(MLP).save("model.oar", weights=weights)
    old = Path("model.oar").read_bytes()
    run_python(f"""
        import resource
        graph = "(float[n, 512] x) => (y) {{ y = MatMul(x, w) }}"
        model = parse(graph, weights={{"w": random(512, 512)}})
        for limit in (0, 63, 64, 1000, 500_000, 2**20 - 1):
            if (child := os.fork()) == 0:
                signal.signal(signal.SIGXFSZ, signal.{fate})
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
                try:
                    oarlock.compile(model).save("model.oar", weights={weights!r})
                except oarlock.InputError as error:
                    os._exit(7 if "too large" in str(error) else 1)
                os._exit(0)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            assert status == (7 if "{fate}" == "SIG_IGN" else -signal.SIGXFSZ), (limit, status)
    """)
    assert Path("model.oar").read_bytes() == old
    assert set(os.listdir()) <= {"model.oar", "weights"}
    assert oarlock.Session("model.oar").run({"x": random(1, 64)})["y"].shape == (1, 32)


def test_a_path_that_cannot_be_written_is_named():
    with pytest.raises(oarlock.InputError, match=r"missing/model\.oar"):
        oarlock.compile(MLP).save("missing/model.oar")
