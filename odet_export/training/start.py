"""The model that a run starts from: fresh, on an ImageNet backbone, or trained already."""

import logging
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import torch

from odet_edge.errors import OptionError
from odet_edge.spec import ModelSpec
from odet_export.checkpoint import Checkpoint
from odet_export.models import ARCHITECTURES, DetectorModule, Settings, build_model
from odet_export.models.backbones.timm_fpn import TimmFPN
from odet_export.published.config import window_overlap
from odet_export.sources import load_checkpoint
from odet_export.training.data import Data
from odet_export.training.recipe import Recipe
from odet_export.training.survey import Survey, fitted_coarse_pass, survey

log = logging.getLogger(__name__)

_OVERLAP_WITH_COARSE_PASS = 64  # px: that pass sees any longer object whole


def first_checkpoint(recipe: Recipe, data: Data) -> Checkpoint:
    if recipe.frozen_norms and not (recipe.init or recipe.imagenet):
        raise OptionError("this recipe has frozen_norms, so it needs trained ones: give --init")
    parent = load_checkpoint(recipe.init) if recipe.init else None
    architecture = parent.spec.architecture if parent else recipe.architecture
    if architecture != recipe.with_model_defaults(architecture).architecture:
        raise OptionError(f"{recipe.init} is {architecture}, not {recipe.architecture}")
    settings = _first_settings(recipe, architecture, parent)

    torch.manual_seed(recipe.seed)
    model = build_model(architecture, len(data.classes), settings)
    if parent:
        inherit(model, data.classes, parent)
    elif recipe.imagenet:
        backbone = getattr(model, "backbone", None)
        if not isinstance(backbone, TimmFPN):
            raise OptionError(f"timm has no ImageNet weights for the backbone of {architecture}")
        backbone.load_imagenet()

    spec = _first_spec(recipe, data, architecture)
    if parent:
        spec = _with_parent(spec, parent.spec)
    return Checkpoint(spec, model.state_dict(), settings=settings)


def _first_settings(recipe: Recipe, architecture: str, parent: Checkpoint | None) -> dict[str, Any]:
    family = ARCHITECTURES[architecture]
    if family.takes_settings:
        inherited = parent.settings if parent else family.default_settings
        return Settings.model_validate(inherited | recipe.model).model_dump()
    if recipe.model:
        raise OptionError(f"`model` is for the published families, and this is {architecture}")
    return {}


def _first_spec(recipe: Recipe, data: Data, architecture: str) -> ModelSpec:
    family = ARCHITECTURES[architecture]
    has_coarse_pass = family.coarse_pass if recipe.coarse_pass is None else recipe.coarse_pass
    stated = Survey(
        gsd_ranges={str(sensor): span for sensor, span in recipe.gsd_ranges.items()},
        class_lengths=recipe.class_lengths,
    )
    # A survey opens many images, so there is none if the recipe states all that it would find.
    measured = stated if stated.gsd_ranges and stated.class_lengths else survey(data)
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
    if not family.free_windows:
        side = max(recipe.crops)
        return replace(spec, window=side, overlap=window_overlap(side), free_windows=False)
    if has_coarse_pass:
        return replace(spec, overlap=_OVERLAP_WITH_COARSE_PASS)
    return spec


def _with_parent(spec: ModelSpec, parent: ModelSpec) -> ModelSpec:
    if parent.licence and parent.licence not in spec.licence:
        log.warning("this model inherits the terms of the one it starts from: %s", parent.licence)
    licence = _joined_licences(spec.licence, parent.licence)
    return replace(spec, origin=parent.origin, licence=licence)


def _joined_licences(ours: str, inherited: str) -> str:
    if inherited in ours:
        return ours
    if ours in inherited:
        return inherited
    return f"{ours} {inherited}"


def inherit(model: DetectorModule, classes: Sequence[str], parent: Checkpoint) -> None:
    """Copy the parent's weights. In the layers that score classes, rows go by class name."""
    trained = parent.model()
    parent_weights = trained.state_dict()
    parent_row_of = {name: row for row, name in enumerate(_row_names(trained, parent.spec.classes))}
    parent_rows = [parent_row_of.get(name) for name in _row_names(model, classes)]
    # A state dict holds views of the parameters, so they are known by their addresses.
    class_weights = {
        weight.data_ptr() for layer in model.class_layers() for weight in layer.parameters()
    }

    mismatched = []
    for key, ours in model.state_dict().items():
        theirs = parent_weights.get(key)
        if theirs is None:
            mismatched.append(key)
        elif ours.data_ptr() in class_weights and theirs.shape[1:] == ours.shape[1:]:
            for row, parent_row in enumerate(parent_rows):
                if parent_row is not None:
                    ours[row] = theirs[parent_row]
        elif theirs.shape == ours.shape:
            ours.copy_(theirs)
        else:
            mismatched.append(key)
    if mismatched:
        log.warning(
            "%d tensors differ in shape and start afresh, such as %s",
            len(mismatched),
            mismatched[0],
        )


def _row_names(model: DetectorModule, classes: Sequence[str]) -> list[Hashable]:
    return model.class_rows([name.casefold() for name in classes])
