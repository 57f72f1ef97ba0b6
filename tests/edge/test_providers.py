"""Choosing and checking providers. The accelerators here are stand-ins that run on the CPU."""

import os
import platform
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import numpy_helper

from odet_edge import Detector, OdetError
from odet_edge.inference.model_file import bundled_models, locate
from odet_edge.inference.providers import CPU, PROVIDERS
from tests.support import HARBOUR, ROOT, f1, invoke, run

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no CoreML and no fork")


def edited(name, change):
    """A bundled model's bytes, with `change(name, values)` applied to its constants."""
    model = onnx.load(locate(name, "cpu"))
    for tensor in model.graph.initializer:
        values = np.asarray(change(tensor.name, numpy_helper.to_array(tensor)))
        tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    return model.SerializeToString()


def corrupted(name):
    return edited(name, lambda _, w: np.roll(w, 1, axis=1) if w.shape == (32, 32, 3, 3) else w)


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Pretend to have accelerators, each of which "works", is "absent", "throws" or "lies".

    A behaviour may also be a function, which gets the provider's options as a session opens.
    """
    real, opened = ort.InferenceSession, []
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(ort, "preload_dlls", lambda: print("loading libraries"))

    def install(**behaviours):
        by_name = {PROVIDERS[name].onnx_name: behaviour for name, behaviour in behaviours.items()}

        def session(graph, options, providers, enable_fallback):
            assert not enable_fallback
            if providers[0] == CPU.onnx_name:
                return real(graph, options, providers)
            name, settings = providers[0]
            if callable(by_name[name]):
                by_name[name](settings)
            if by_name[name] == "throws":
                raise RuntimeError("no device")
            graph = corrupted("starter-float") if by_name[name] == "lies" else graph
            stand_in = real(graph, options, [CPU.onnx_name])
            if by_name[name] != "absent":
                stand_in.get_providers = lambda: [name]
            opened.append((stand_in.get_inputs()[0].shape, settings))
            return stand_in

        monkeypatch.setattr(ort, "get_available_providers", lambda: [*by_name, CPU.onnx_name])
        monkeypatch.setattr(ort, "InferenceSession", session)
        return opened

    return install


@posix_only
@pytest.mark.parametrize(
    ("cuda", "coreml", "chosen", "said"),
    [
        ("works", "works", "starter-float.onnx on cuda", ""),
        ("absent", "works", "starter-float.onnx on coreml", "cuda did not start"),
        (
            "throws",
            "lies",
            "starter-int8.onnx on cpu",
            "coreml fails the model's known-answer test",
        ),
    ],
)
def test_auto_takes_the_first_provider_that_works(machine, cuda, coreml, chosen, said):
    machine(cuda=cuda, coreml=coreml)
    result = invoke("detect", HARBOUR)
    assert f" in 1 scene, by {chosen}" in result.stderr
    assert said in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize("behaviour", ["absent", "throws", "lies"])
def test_a_provider_asked_for_by_name_never_falls_back(machine, behaviour):
    machine(cuda=behaviour)
    with pytest.raises(OdetError, match="cuda"):
        Detector(provider="cuda")


def test_int8_is_never_given_to_an_accelerator(machine):
    opened = machine(coreml="works")
    assert (Detector("starter-int8").provider, opened) == ("cpu", [])


@posix_only
def test_coreml_gets_one_fixed_shape_and_a_cache_of_its_own(machine, harbour):
    on_cpu = Detector("starter-float")
    side = on_cpu.spec.window
    # With the black that fills the fixed shape, which the network sees from a ship near the edge.
    expected = on_cpu.detect(np.pad(harbour, [(0, side - length) for length in harbour.shape]))
    opened = machine(coreml="works")
    detector = Detector()
    assert f1(expected, detector.detect(harbour), 0.9) == 1
    detector.detect(harbour[:100])
    ((shape, settings),) = opened
    assert (shape, settings["ModelFormat"]) == ([1, side, side, 3], "MLProgram")

    detector.detect(np.tile(harbour, 2), tile=2048)
    Path("tuned.onnx").write_bytes(
        edited("starter-float", lambda _, w: w * 1.0001 if w.ndim == 4 else w)
    )
    Detector("tuned.onnx")
    Detector()
    caches = [settings["ModelCacheDirectory"] for _, settings in opened]
    assert len(set(caches)) == 3
    assert caches[0] == caches[3]


def test_an_accelerator_runs_once_for_each_window(machine, monkeypatch, harbour):
    """To look at a window's coarse copy first would cost it as much as to search the window."""
    runs = []
    real_run = ort.InferenceSession.run
    monkeypatch.setattr(ort.InferenceSession, "run", lambda *a: runs.append(1) or real_run(*a))
    machine(cuda="works")
    detector = Detector()
    runs.clear()
    found = detector.detect(np.tile(harbour, (1, 1400 // harbour.shape[1] + 1)))
    assert len(found) >= 20
    assert len(runs) == 3  # two windows, and one of the coarse pass


class CoreMLCache:
    """Uses its folder as CoreML does: compiles if that is empty, and trusts it if it is not."""

    def __init__(self, meanwhile=lambda: None):
        self.compiles, self.meanwhile = 0, meanwhile

    def __call__(self, settings):
        compiled = Path(settings["ModelCacheDirectory"], "compiled")
        if not compiled.exists():
            self.compiles += 1
            compiled.mkdir()
            self.meanwhile()
            (compiled / "weights").touch()
        (compiled / "weights").read_bytes()


@posix_only
def test_coremls_cache_survives_a_kill_during_the_first_compile(machine):
    script = """if True:
        import os, signal, onnxruntime
        from odet_edge import Detector
        from tests.edge.test_providers import CoreMLCache

        def session(graph, options, providers, real=onnxruntime.InferenceSession, **_):
            if len(providers) > 1:
                CoreMLCache(lambda: os.kill(os.getpid(), signal.SIGKILL))(providers[0][1])
            return real(graph, options, providers)

        onnxruntime.InferenceSession = session
        onnxruntime.get_available_providers = lambda: ["CoreMLExecutionProvider"]
        Detector(provider="coreml")
    """
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=False)
    assert [list(folder.iterdir()) for folder in Path.home().rglob("compiled")] == [[]]
    machine(coreml=(cache := CoreMLCache()))
    for _ in range(2):
        Detector(provider="coreml")
    assert cache.compiles == 1


@posix_only
def test_a_second_start_waits_for_coremls_first_compile(machine):
    rivals, rival_arrived = [], Event()

    def start_a_rival():
        rivals.append(pool.submit(Detector, provider="coreml"))
        rival_arrived.wait(1)  # in vain, if the rival is held back as it should be

    def use_cache(settings):
        if rivals:
            rival_arrived.set()
        cache(settings)

    cache = CoreMLCache(start_a_rival)
    machine(coreml=use_cache)
    with ThreadPoolExecutor(1) as pool:
        Detector(provider="coreml")
        assert (rivals[0].result().provider, cache.compiles) == ("coreml", 1)


@posix_only
def test_a_damaged_coreml_cache_is_compiled_again(machine):
    machine(coreml=CoreMLCache())
    Detector()
    next(Path.home().rglob("weights")).unlink()
    assert [Detector().provider for _ in range(2)] == ["cpu", "coreml"]


def test_auto_says_when_an_upgrade_has_replaced_the_gpu_package(machine, monkeypatch, tmp_path):
    machine()
    monkeypatch.setattr(ort, "__file__", str(tmp_path / "onnxruntime/__init__.py"))
    assert "cuda" not in invoke("detect", HARBOUR, "-o", "a.json").stderr
    Path("onnxruntime_gpu-1.32.0.dist-info").mkdir()
    result = invoke("detect", HARBOUR, "-o", "b.json")
    assert result.exit_code == 0
    assert "pip uninstall -y onnxruntime onnxruntime-gpu" in result.stderr


@pytest.mark.parametrize(
    "name", [name for name in bundled_models() if name.endswith(("-int8", "-float"))]
)
def test_a_bundled_model_gives_its_known_answer_and_runs_an_empty_window(name):
    detector = Detector(name, "cpu")
    assert detector.network.model.known_answer().failure(detector.network, detector.spec) is None
    assert len(detector.detect(np.full((64, 64), 9, "u1"), score=0.99)) == 0


def test_the_known_answer_has_an_empty_window(detector):
    def ignoring_high_thresholds(pixels, threshold):
        return detector.network(pixels, 0 if threshold > 1 else threshold)

    answer = detector.network.model.known_answer()
    assert "empty window" in answer.failure(ignoring_high_thresholds, detector.spec)


@posix_only
def test_a_forked_child_can_use_drop_and_outlive_a_detector():
    script = """if True:
        import gc, os, signal, sys
        from odet_edge import Detector

        detector = Detector(provider="cpu", threads=2)
        expected = detector.detect(sys.argv[1]).boxes
        for action in ("exit", "drop", "use"):
            if os.fork() == 0:
                signal.alarm(30)  # a child that hangs is killed, and so fails
                if action == "use":
                    assert (detector.detect(sys.argv[1]).boxes == expected).all()
                if action != "exit":
                    del detector
                    gc.collect()
                sys.exit()
            assert os.wait()[1] == 0, action
        assert (detector.detect(sys.argv[1]).boxes == expected).all()
    """
    run(sys.executable, "-c", script, HARBOUR)


def test_redirected_output_is_utf8_whatever_the_code_page():
    shutil.copy(locate(None, "cpu"), "\u8239.onnx")
    windows = os.environ | {"PYTHONIOENCODING": "cp1252"}
    command = sys.executable, "-m", "odet_edge", "info", "\u8239.onnx"
    assert "\u8239.onnx" in run(*command, env=windows, encoding="utf-8").stdout


@pytest.mark.parametrize("name", ["starter-int8", "starter-float"])
def test_bench_passes_a_sound_model_and_fails_corrupted_weights(name, monkeypatch):
    monkeypatch.setattr("odet_edge.cli.timing._SECONDS", 0)
    sound = invoke("bench", name)
    assert (sound.exit_code, "passes its known-answer test" in sound.stdout) == (0, True)
    Path("bad.onnx").write_bytes(corrupted(name))
    bad = invoke("bench", "bad.onnx")
    assert (bad.exit_code, "FAILED" in bad.stdout) == (1, True)


def test_int8_is_right_on_a_cpu_without_vnni(detector, harbour):
    if platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"):
        pytest.skip("needs qemu-user on x86")
    # The control: the same model with its weights spread over all 8 bits must overflow there.
    model = onnx.load(locate(None, "cpu"))
    kernels = {
        t.name
        for t in model.graph.initializer
        if t.data_type == onnx.TensorProto.INT8 and len(t.dims) == 4
    }
    scales = {node.input[1] for node in model.graph.node if node.input[0] in kernels}

    def widen(name, values):
        if name in kernels:
            return (values.astype(int) * 2).clip(-127, 127).astype("i1")
        return values / 2 if name in scales else values

    Path("wide.onnx").write_bytes(edited("starter-int8", widen))
    window = np.dstack([harbour[32:160, 256:384]] * 3)
    np.save("window.npy", window)
    script = """if True:
        import os, sys
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import numpy as np, onnxruntime as ort
        feed = {"pixels": np.load("window.npy")[None], "score_threshold": np.zeros((), "f4")}
        sessions = map(ort.InferenceSession, sys.argv[1:])
        np.save("scores.npy", [session.run(["scores"], feed)[0] for session in sessions])
    """
    files = locate(None, "cpu"), "wide.onnx"
    run("qemu-x86_64", "-cpu", "Haswell", sys.executable, "-c", script, *files)
    ours, wide = np.load("scores.npy")
    native = detector.network(window, 0).scores
    assert native.max() > 0.4
    np.testing.assert_allclose(ours, native, atol=0.02)
    assert np.abs(wide - native).max() > 5 * np.abs(ours - native).max()
