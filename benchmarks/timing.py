"""Timing rivals in turn, so that a slow spell of the machine falls on all of them."""

from statistics import median
from time import perf_counter, sleep


def once(work):
    """Milliseconds."""
    sleep(0.05)  # the last one's threads may still be spinning
    started = perf_counter()
    work()
    return 1000 * (perf_counter() - started)


def race(contenders, rounds, patience=20_000):
    """Median milliseconds after a warm-up, or the warm-up's own if it outlasts `patience`."""
    first = {name: once(work) for name, work in contenders.items()}
    quick = [name for name in first if first[name] <= patience]
    laps = [[once(contenders[name]) for name in quick] for _ in range(rounds)]
    return first | dict(zip(quick, map(median, zip(*laps, strict=True)), strict=True))


def report(title, milliseconds, ours):
    """Print each time, and how many times faster than it each of `ours` is."""
    print(title)
    for name, value in milliseconds.items():
        ratios = (
            [] if name in ours else [f"{mine} {value / milliseconds[mine]:.2f}x" for mine in ours]
        )
        print(f"  {name:<28}{value:10.1f} ms   {', '.join(ratios)}", flush=True)
