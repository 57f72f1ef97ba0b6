"""The model that a run starts from: fresh, on an ImageNet backbone, or trained already."""

import logging
from collections.abc import Sequence

import torch

from odet_edge.errors import OptionError
from odet_edge.spec import ModelSpec
from odet_export.checkpoint import Checkpoint
from odet_export.models import EDGE_SIZES, DetectorModule, Settings, build_model
from odet_export.models.backbones.timm_fpn import TimmFPN
from odet_export.models.settings import AS_PUBLISHED
from odet_export.sources import load_checkpoint
from odet_export.training.recipe import Recipe

log = logging.getLogger(__name__)

_SMALLEST_WINDOW, _LARGEST_OVERLAP = 512, 200


def first_checkpoint(recipe: Recipe, classes: tuple[str, ...]) -> Checkpoint:
    if recipe.frozen_norms and not (recipe.init or recipe.imagenet):
        raise OptionError("this recipe has frozen_norms, so it needs trained ones: give --init")
    parent = load_checkpoint(recipe.init) if recipe.init else None
    architecture = parent.spec.architecture if parent else recipe.architecture
    if architecture != recipe.settled(architecture).architecture:
        raise OptionError(f"{recipe.init} is {architecture}, not {recipe.architecture}")
    settings, windows = {}, {}
    if architecture not in EDGE_SIZES:
        inherited = parent.settings if parent else AS_PUBLISHED[architecture]
        settings = Settings.model_validate(inherited | recipe.model).model_dump()
        # These families see the whole window, so it stays near the size that they trained on.
        side = max(_SMALLEST_WINDOW, *recipe.crops)
        windows = {"window": side, "overlap": min(_LARGEST_OVERLAP, side // 4)}
    elif recipe.model:
        raise OptionError(f"`model` is for the published families, and this is {architecture}")

    torch.manual_seed(recipe.seed)
    model = build_model(architecture, len(classes), settings)
    if parent:
        _inherit(model, classes, parent)
    elif recipe.imagenet:
        if not isinstance(backbone := getattr(model, "backbone", None), TimmFPN):
            raise OptionError(f"timm has no ImageNet weights for the backbone of {architecture}")
        backbone.load_imagenet()
    terms = parent.spec.licence if parent else ""
    spec = ModelSpec(
        classes,
        architecture,
        gsd_ranges={str(kind): span for kind, span in recipe.gsd_ranges.items()},
        origin=parent.spec.origin if parent else "",
        licence=terms if recipe.licence in terms else f"{recipe.licence} {terms}".strip(),
        **windows,  # type: ignore[arg-type]
    )
    return Checkpoint(spec, model.state_dict(), settings=settings)


def _inherit(model: DetectorModule, classes: Sequence[str], parent: Checkpoint) -> None:
    """Copy the parent's weights. In the layers that score classes, rows go by class name."""
    trained = parent.model()
    names = trained.class_rows([name.casefold() for name in parent.spec.classes])
    old_row = {name: row for row, name in enumerate(names)}
    rows = list(map(old_row.get, model.class_rows([name.casefold() for name in classes])))
    scorers = {weight.data_ptr() for layer in model.class_layers() for weight in layer.parameters()}
    weights, unfit = trained.state_dict(), []
    for key, ours in model.state_dict().items():
        theirs = weights.get(key)
        if theirs is not None and ours.data_ptr() in scorers and theirs.shape[1:] == ours.shape[1:]:
            theirs = torch.stack(
                [ours[i] if old is None else theirs[old] for i, old in enumerate(rows)]
            )
        if theirs is not None and theirs.shape == ours.shape:
            ours.copy_(theirs)
        else:
            unfit.append(key)
    if unfit:
        log.warning("%d tensors differ in shape and start afresh, such as %s", len(unfit), unfit[0])
