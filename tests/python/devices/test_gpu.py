"""The GPU back ends as a process sees them."""

import json

import pytest

from gpus import REAL
from processes import run_cli, run_python


def test_a_cpu_session_loads_no_driver():
    maps = run_python("""
        oarlock.Session(MLP).run({"x": random(2, 64)})
        oarlock.compile(MLP, device="cuda:3")
        print(open("/proc/self/maps").read())
    """)
    for library in ("libOpenCL", "libclblast", "libcuda", "libnvrtc", "libcublas"):
        assert library not in maps


def test_absent_devices_say_why(monkeypatch, tmp_path):
    monkeypatch.setenv("OARLOCK_CUDA_LIBRARY", str(tmp_path / "no-driver.so"))
    monkeypatch.setenv("OARLOCK_OPENCL_LIBRARY", str(tmp_path / "no-loader.so"))
    errors = run_python("""
        assert oarlock.devices() == ["cpu"]
        for device in ("cuda:0", "opencl", "cuda:x"):
            try:
                oarlock.Session(RELU, device=device)
            except oarlock.DeviceError as error:
                print(error)
    """).splitlines()
    for error, reason in zip(errors, ["no-driver.so", "no-loader.so", "'cuda:1'"], strict=True):
        assert reason in error
        assert error.endswith("the devices here are: cpu")
    assert "no-driver.so" in json.loads(run_cli("devices", "--json").stdout)["absent"]["cuda"]


def test_a_device_beyond_the_last_lists_those_present(on_gpu):
    on_gpu("""
        assert GPU in oarlock.devices()
        with pytest.raises(oarlock.DeviceError, match=rf"has \\d+ device.*here are: .*{GPU}"):
            oarlock.Session(RELU, device=GPU.split(":")[0] + ":99")
    """)


def test_repeated_runs_stay_right_and_sessions_may_outlive_the_interpreter(on_gpu):
    on_gpu("""
        weights = {"w": random(32, 32) / 4}
        layers = " ".join(f"p{i} = MatMul(x{i}, w) x{i + 1} = Softmax(p{i})" for i in range(5))
        model = parse(f"(float[n, 32] x0) => (float[n, 32] x5) {{ {layers} }}", weights=weights)
        session, cpu = oarlock.Session(model, device=GPU, strict=True), oarlock.Session(model)
        kept = []
        for run in range(16):
            x = random(40 if run % 5 else 3, 32, seed=run)
            kept.append(session.run({"x0": oarlock.tensor(x, GPU)}, resident=["x5"])["x5"])
            np.testing.assert_allclose(kept[-1].numpy(), cpu.run({"x0": x})["x5"], rtol=1e-4)
        kept.extend([session, kept])
    """)


def test_running_out_of_memory_leaves_the_session_usable(on_gpu, monkeypatch):
    monkeypatch.setenv("OARLOCK_GPU_MEMORY_LIMIT", "1M")
    on_gpu("""
        session = oarlock.Session(RELU, device=GPU)
        for size in (200_000, 1_000_000):
            with pytest.raises(oarlock.DeviceError, match=f"out of memory on {GPU}.*MEMORY_LIMIT"):
                check_relu(session, size)
            check_relu(session)
    """)


def test_a_failed_build_names_the_node_and_leaves_the_session_usable(on_gpu, monkeypatch):
    # Every kernel has a function of this name.
    monkeypatch.setenv("OARLOCK_OPENCL_OPTIONS", "-Dpeel=1")
    monkeypatch.setenv("OARLOCK_CUDA_OPTIONS", "-Dpeel=1")
    on_gpu("""
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # PoCL counts its errors there.
        model = parse('''(bool go, float[n] x) => (float[n] y) {
            y = If(go) <then_branch = a() => (float[n] t) { [broken] t = Relu(x) },
                        else_branch = b() => (float[n] e) { e = Identity(x) }>
        }''')
        session = oarlock.Session(model, device=GPU)
        x = random(5)
        for _ in range(2):
            with pytest.raises(oarlock.DeviceError, match="(?s)broken.*cannot build.*error"):
                session.run({"go": np.array(True), "x": x})
            np.testing.assert_array_equal(session.run({"go": np.array(False), "x": x})["y"], x)
    """)


def test_damaged_binaries_are_rebuilt(on_gpu, monkeypatch, tmp_path):
    monkeypatch.setenv("OARLOCK_CACHE", str(tmp_path))
    script = "check_relu(oarlock.Session(RELU, device=GPU))"
    on_gpu(script)
    entries = list((tmp_path / "kernels").iterdir())
    assert entries
    for entry in entries:
        entry.write_bytes(b"damaged" * 10)
    on_gpu(script)
    assert all(entry.stat().st_size > 1000 for entry in entries)


def test_an_endless_loop_times_out(on_gpu):
    on_gpu("""
        session = oarlock.Session(COUNTER, device=GPU)
        assert session.run(counter_feeds(3))["y"] == 3
        with pytest.raises(oarlock.Timeout):
            session.run(counter_feeds(FOREVER), timeout=0.2)
        assert session.run_async(counter_feeds(100)).result()["y"] == 100
    """)


def test_a_forked_child_is_told_and_keeps_the_cpu(on_gpu):
    on_gpu("""
        session = oarlock.Session(RELU, device=GPU)
        check_relu(session)
        resident = oarlock.tensor(random(4), GPU)
        if (child := os.fork()) == 0:
            for use in (lambda: check_relu(session), resident.numpy,
                        lambda: oarlock.Session(RELU, device=GPU)):
                with pytest.raises(oarlock.DeviceError, match="forked"):
                    use()
            session.trim()
            del session, resident
            check_relu(oarlock.Session(RELU))
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        check_relu(session)
    """)


@pytest.mark.skipif(not (REAL or "").startswith("cuda"), reason="it needs a real CUDA device")
def test_memory_is_shared_with_pytorch(on_gpu):
    on_gpu("""
        import torch
        x = torch.randn(1000, device=GPU) * 2
        y = oarlock.Session(RELU, device=GPU).run({"x": x}, resident=["y"])["y"]
        assert torch.equal(torch.from_dlpack(y), x.relu())
    """)
