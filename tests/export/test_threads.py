"""Training beside other programs, on a simulated machine of four cores."""

import pytest

from odet_export.training import threads


@pytest.mark.parametrize(("free_cores", "best"), [(4, 4), (2, 2), (1, 1)])
def test_busy_cores_cost_only_their_share(monkeypatch, free_cores, best):
    machine = {"threads": 4, "clock": 0.0, "cpu": 0.0}
    monkeypatch.setattr(threads, "monotonic", lambda: machine["clock"])
    monkeypatch.setattr(threads, "process_time", lambda: machine["cpu"])
    monkeypatch.setattr(threads.torch, "get_num_threads", lambda: machine["threads"])
    monkeypatch.setattr(threads.torch, "set_num_threads", lambda n: machine.update(threads=n))

    for _ in threads.on_fastest_threads(range(3000)):
        seconds = 0.2 / machine["threads"] if machine["threads"] <= free_cores else 1
        machine["clock"] += seconds
        machine["cpu"] += seconds * min(machine["threads"], free_cores)
    assert machine["clock"] < 1.05 * 3000 * 0.2 / best
    assert machine["threads"] == 4
