"""What training asks of devices that the tests do not have."""

import torch
from torch.overrides import TorchFunctionMode

from benchmarks import gpu
from odet_export.models.losses.matching import group_argmax
from odet_export.training.processes import Process


class LikeAnM1(TorchFunctionMode):
    """Its MPS has no 64-bit atomic operations, and PyTorch's CPU fallback does not cover that."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__.startswith("scatter_reduce"):
            assert args[0].dtype != torch.int64
        return function(*args, **(kwargs or {}))


def test_matching_breaks_ties_with_what_an_m1_has():
    claims, groups = torch.tensor([1.0, 2, 2, 0, 5]), torch.tensor([0, 0, 0, 3, 1])
    with LikeAnM1():
        assert group_argmax(claims, groups).tolist() == [2, 3, 4]


def test_the_gpu_check_runs_on_a_cpu(capsys):
    """A GPU is rarely at hand, and its time should not go on a script that has fallen behind."""
    gpu.check("edge-s", gpu.WORKLOADS["cpu"], Process(torch.device("cpu")), ".")
    assert capsys.readouterr().out.count("passes its known-answer test") == 2
