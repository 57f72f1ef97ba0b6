"""Choosing and checking providers. The accelerators here are stand-ins that run on the CPU."""

import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import numpy_helper

from odet_edge import Detector, OdetError
from odet_edge.inference.model_file import locate
from odet_edge.inference.providers import PROVIDERS
from tests.support import HARBOUR, f1, invoke, run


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
    """Pretend to have accelerators, each of which "works", is "absent", "throws" or "lies"."""
    real, opened = ort.InferenceSession, []
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(ort, "preload_dlls", lambda: print("loading libraries"))

    def install(**behaviours):
        by_name = {PROVIDERS[name]: behaviour for name, behaviour in behaviours.items()}

        def session(graph, options, providers, enable_fallback):
            assert not enable_fallback
            if providers[0] == PROVIDERS["cpu"]:
                return real(graph, options, providers)
            name, settings = providers[0]
            if by_name[name] == "throws":
                raise RuntimeError("no device")
            graph = corrupted("starter-float") if by_name[name] == "lies" else graph
            stand_in = real(graph, options, [PROVIDERS["cpu"]])
            if by_name[name] != "absent":
                stand_in.get_providers = lambda: [name]
            opened.append((stand_in.get_inputs()[0].shape, settings))
            return stand_in

        monkeypatch.setattr(ort, "get_available_providers", lambda: [*by_name, PROVIDERS["cpu"]])
        monkeypatch.setattr(ort, "InferenceSession", session)
        return opened

    return install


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
    assert f"12 ship in 1 scene, by {chosen}" in result.stderr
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


def test_coreml_gets_one_fixed_shape_and_a_cache_of_its_own(machine, harbour):
    expected = Detector("starter-float").detect(harbour)
    opened = machine(coreml="works")
    detector = Detector()
    assert f1(expected, detector.detect(harbour), 0.9) == 1
    detector.detect(harbour[:100])
    ((shape, settings),) = opened
    assert (shape, settings["ModelFormat"]) == ([1, 1280, 1280, 3], "MLProgram")

    detector.detect(np.tile(harbour, 2), tile=2048)
    Path("tuned.onnx").write_bytes(
        edited("starter-float", lambda _, w: w * 1.0001 if w.ndim == 4 else w)
    )
    Detector("tuned.onnx")
    Detector()
    caches = [settings["ModelCacheDirectory"] for _, settings in opened]
    assert len(set(caches)) == 3
    assert caches[0] == caches[3]


@pytest.mark.parametrize("name", ["starter-int8", "starter-float"])
def test_bench_passes_a_sound_model_and_fails_corrupted_weights(name, monkeypatch):
    monkeypatch.setattr("odet_edge.cli.timing._SECONDS", 0)
    sound = invoke("bench", name)
    assert (sound.exit_code, "passes its known-answer test" in sound.stdout) == (0, True)
    Path("bad.onnx").write_bytes(corrupted(name))
    bad = invoke("bench", "bad.onnx")
    assert (bad.exit_code, "FAILED" in bad.stdout) == (1, True)


def test_int8_is_right_on_a_cpu_without_vnni(detector, harbour):
    if not shutil.which("qemu-x86_64"):
        pytest.skip("needs qemu-user")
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
