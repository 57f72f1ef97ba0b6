"""Finding the layers that INT8 hurts most, to leave them in float."""

from collections.abc import Callable, Sequence

# A half must explain this much of its group's harm to be searched alone.
_CONCENTRATED = 0.5


def most_harmful(
    layers: Sequence[str], error_without: Callable[[Sequence[str]], float]
) -> list[str]:
    """The one layer, or the run of layers, whose quantisation causes most of the error.

    `error_without(layers)` measures an export with those layers in float. The search bisects, so
    it costs a dozen exports and not one for each layer.
    """
    baseline = error_without([])
    group, harm = list(layers), 0.0
    while len(group) > 1:
        halves = group[: len(group) // 2], group[len(group) // 2 :]
        half_harm, half = max((baseline - error_without(half), half) for half in halves)
        if half_harm <= 0 or (half_harm < _CONCENTRATED * harm and 8 * len(group) <= len(layers)):
            break
        group, harm = half, half_harm
    return group if harm > 0 else []
