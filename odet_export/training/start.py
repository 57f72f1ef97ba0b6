"""The model that a run starts from: fresh, on an ImageNet backbone, or trained already."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import torch

from odet_edge.errors import OptionError
from odet_edge.spec import ModelSpec
from odet_export.checkpoint import Checkpoint
from odet_export.models import EDGE_SIZES, DetectorModule, Settings, build_model
from odet_export.models.backbones.timm_fpn import TimmFPN
from odet_export.models.settings import AS_PUBLISHED
from odet_export.sources import load_checkpoint
from odet_export.training.data import Data
from odet_export.training.recipe import Recipe
from odet_export.training.survey import Survey, fitted_coarse_pass, survey

log = logging.getLogger(__name__)

_OVERLAP_WITH_COARSE_PASS = 64  # px: that pass sees any longer object whole
_LARGEST_OVERLAP = 200  # px, as the published models have it


def first_checkpoint(recipe: Recipe, data: Data) -> Checkpoint:
    if recipe.frozen_norms and not (recipe.init or recipe.imagenet):
        raise OptionError("this recipe has frozen_norms, so it needs trained ones: give --init")
    parent = load_checkpoint(recipe.init) if recipe.init else None
    architecture = parent.spec.architecture if parent else recipe.architecture
    if architecture != recipe.settled(architecture).architecture:
        raise OptionError(f"{recipe.init} is {architecture}, not {recipe.architecture}")
    settings = {}
    if architecture not in EDGE_SIZES:
        inherited = parent.settings if parent else AS_PUBLISHED[architecture]
        settings = Settings.model_validate(inherited | recipe.model).model_dump()
    elif recipe.model:
        raise OptionError(f"`model` is for the published families, and this is {architecture}")

    torch.manual_seed(recipe.seed)
    model = build_model(architecture, len(data.classes), settings)
    if parent:
        inherit(model, data.classes, parent)
    elif recipe.imagenet:
        if not isinstance(backbone := getattr(model, "backbone", None), TimmFPN):
            raise OptionError(f"timm has no ImageNet weights for the backbone of {architecture}")
        backbone.load_imagenet()

    spec = _first_spec(recipe, data, architecture)
    if parent:
        spec = _with_parentage(spec, parent.spec)
    return Checkpoint(spec, model.state_dict(), settings=settings)


def _first_spec(recipe: Recipe, data: Data, architecture: str) -> ModelSpec:
    is_edge = architecture in EDGE_SIZES
    has_coarse_pass = is_edge if recipe.coarse_pass is None else recipe.coarse_pass
    stated = Survey(
        {str(kind): span for kind, span in recipe.gsd_ranges.items()}, recipe.class_lengths
    )
    measured = stated if all(stated) else survey(data)
    spec = ModelSpec(
        data.classes,
        architecture,
        nms_across_classes=recipe.nms_across_classes,
        gsd_ranges=stated.gsd_ranges or measured.gsd_ranges,
        licence=recipe.licence,
        coarse_pass=fitted_coarse_pass(data) if has_coarse_pass else None,
        class_lengths=measured.class_lengths | stated.class_lengths,
        class_parts=recipe.class_parts,
    )
    if is_edge:
        return replace(spec, overlap=_OVERLAP_WITH_COARSE_PASS) if has_coarse_pass else spec
    # The other families see the whole window, so it keeps the size that they trained on.
    side = max(recipe.crops)
    return replace(spec, window=side, overlap=min(_LARGEST_OVERLAP, side // 4), free_windows=False)


def _with_parentage(spec: ModelSpec, parent: ModelSpec) -> ModelSpec:
    if parent.licence and parent.licence not in spec.licence:
        log.warning("this model inherits the terms of the one it starts from: %s", parent.licence)
    return replace(spec, origin=parent.origin, licence=joined_terms(spec.licence, parent.licence))


def joined_terms(ours: str, inherited: str) -> str:
    if inherited in ours:
        return ours
    return inherited if ours in inherited else f"{ours} {inherited}"


def inherit(model: DetectorModule, classes: Sequence[str], parent: Checkpoint) -> None:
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
