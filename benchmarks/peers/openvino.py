"""OpenVINO, which Ultralytics recommends for a CPU."""

import sys

sys.modules["openvino_telemetry"] = None  # without it, OpenVINO reports nothing to anyone

import openvino  # noqa: E402


def runner(path, hint):
    """A call that runs a list of inputs, in the precision that it picks for this CPU."""
    model = openvino.Core().compile_model(path, "CPU", {"PERFORMANCE_HINT": hint})
    queue = openvino.AsyncInferQueue(model)

    def run(inputs):
        for values in inputs:
            queue.start_async(values, share_inputs=True)
        queue.wait_all()

    return run
