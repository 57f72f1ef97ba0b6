"""Finding the layers that INT8 hurts most, to leave them in float."""

from collections.abc import Callable, Sequence

# A half must explain this much of its group's harm to be searched alone.
_CONCENTRATED = 0.5
# Or else the whole group stays in float, if it is at most this share of the layers.
_LARGEST_GROUP = 1 / 8


def most_harmful(
    layers: Sequence[str], error_without: Callable[[Sequence[str]], float]
) -> list[str]:
    """The one layer, or the run of layers, whose quantisation causes most of the error.

    `error_without(layers)` measures an export with those layers in float. The search bisects, so
    it costs a dozen exports and not one for each layer.
    """
    baseline = error_without([])
    group = list(layers)
    harm = 0.0
    while len(group) > 1:
        middle = len(group) // 2
        halves = group[:middle], group[middle:]
        half_harm, worse_half = max((baseline - error_without(half), half) for half in halves)
        is_spread_out = half_harm < _CONCENTRATED * harm
        is_small = len(group) <= _LARGEST_GROUP * len(layers)
        if half_harm <= 0 or (is_spread_out and is_small):
            break
        group = worse_half
        harm = half_harm
    return group if harm > 0 else []
