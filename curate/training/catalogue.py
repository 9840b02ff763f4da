"""The training methods by name. Listing them loads no torch; a new method is one file and one line here."""

import importlib
import os
from dataclasses import dataclass
from typing import Any, Literal

import pydantic

from ..errors import InputError, unknown_name
from ..names import SamplesName
from ..settings.encoder import EncoderSettings
from ..settings.training import Retrain, Scorer


@dataclass(frozen=True)
class MethodEntry:
    """What is known of a training method without importing it."""

    target: str
    """`module:Class`, within `methods/`."""
    description: str
    needs: tuple[Literal["labels", "a vision transformer", "a ResNet", "a ResNet or a vision transformer"], ...] = ()
    takes_labels: bool = False
    """Whether it uses the seed set's labels where they are given, though it does not need them."""
    has_teacher: bool = False
    """Whether it learns from the run's encoder."""
    draws_from_pool: bool = False
    """Whether it chooses its own pool images while it trains, in place of the run's picks."""
    classifies: bool = False
    """Whether it learns from the answers to the picks too, and saves a head."""
    samples: SamplesName = "images"
    """What it trains on. For anything but images, its class is a `Standalone`."""

    @property
    def scores(self) -> bool:
        """Whether it can be trained on the seed set alone, to score a pool."""
        return self.samples == "images" and not ("labels" in self.needs or self.has_teacher or self.draws_from_pool)

    @property
    def uses_labels(self) -> bool:
        return self.takes_labels or "labels" in self.needs


METHODS = {
    "simclr": MethodEntry("simclr:SimCLR", "Each view finds its partner among the batch's views"),
    "simclr-v2": MethodEntry("simclr_v2:SimCLRv2", "SimCLR with a deeper head"),
    "simclr-v2-finetune": MethodEntry("simclr_v2:FineTune", "simclr-v2, then classes from its head", ("labels",)),
    "simclr-v2-distil": MethodEntry("simclr_v2:Distil", "simclr-v2-finetune, then it teaches a student", ("labels",)),
    "debiased": MethodEntry("debiased:Debiased", "SimCLR that allows for negatives of the same class"),
    "hcl": MethodEntry("debiased:Hcl", "Debiased, with more weight on hard negatives"),
    "supcon": MethodEntry("supcon:SupCon", "All views of a class are positives", ("labels",)),
    "clae": MethodEntry("clae:Clae", "SimCLR with a third, adversarial view"),
    "loco": MethodEntry("loco:LoCo", "Overlapping blocks, each with its own loss", ("a ResNet",)),
    "contrastive-clustering": MethodEntry(
        "contrastive_clustering:ContrastiveClustering", "Contrasts images and clusters; writes clusters.parquet"
    ),
    "moco": MethodEntry("moco:MoCo", "MoCo v2: a momentum encoder and a queue of negatives"),
    "mochi": MethodEntry("mochi:MoCHi", "MoCo with negatives mixed from the hardest"),
    "looc": MethodEntry("looc:LooC", "MoCo with further heads that keep colour and rotation"),
    "infomin": MethodEntry(
        "infomin:InfoMin", "MoCo with stronger views and a jigsaw", ("a ResNet or a vision transformer",)
    ),
    "spcl": MethodEntry("spcl:SpCL", "Contrast against a clustered memory; writes clusters.parquet"),
    "simsiam": MethodEntry("simsiam:SimSiam", "Each view predicts the other, without negatives"),
    "barlow-twins": MethodEntry("barlow_twins:BarlowTwins", "Drives the views' cross-correlation to the identity"),
    "vicreg": MethodEntry("vicreg:VICReg", "Invariance, with a floor on variance and no covariance"),
    "ibot": MethodEntry("ibot:IBOT", "Predicts a teacher's tokens for masked patches", ("a vision transformer",)),
    "siamese": MethodEntry("siamese:Siamese", "Pairs with a margin; uses seed labels if given", takes_labels=True),
    "triplet": MethodEntry(
        "triplet:Triplet", "Mined triplets with a margin; uses seed labels if given", takes_labels=True
    ),
    "distil": MethodEntry("distil:Distillation", "The run teaches the model of --student", has_teacher=True),
    "colt": MethodEntry("colt:Colt", "SimCLR that draws its own picks anew as it trains", draws_from_pool=True),
    "classifier": MethodEntry(
        "classifier:Classifier", "Learns your classes from every label and the pool", ("labels",), classifies=True
    ),
    "calm": MethodEntry("calm.method:Calm", "A T5 learns to write, order and choose sentences", samples="text"),
    "support-set": MethodEntry(
        "support_set.method:SupportSet",
        "Matches clips and captions; not checked against its authors' code",
        samples="clips",
    ),
}


def network_of(settings: Retrain | Scorer, encoder: EncoderSettings) -> EncoderSettings:
    """The network that is trained: the student if there is one, which sees images as the encoder does."""
    if isinstance(settings, Retrain) and settings.student:
        return EncoderSettings(model=settings.student, image_size=encoder.image_size, crop=encoder.crop)
    return encoder


def large_teacher_of(settings: Retrain) -> EncoderSettings | None:
    """The network of `retrain.teacher`. It sees 224 px in any run, the size at which most such models are used."""
    if settings.teacher and entry_of(settings).has_teacher:
        return EncoderSettings(model=settings.teacher, image_size=224)
    return None


def entry_of(settings: Retrain | Scorer) -> MethodEntry:
    name = (settings.method or "simclr").strip().lower().replace("_", "-")
    if name not in METHODS:
        raise unknown_name("method", settings.method, METHODS)
    return METHODS[name]


def load_method(settings: Retrain | Scorer) -> tuple[Any, Any]:
    """The `Method` or `Standalone` class that the settings name, and its checked options."""
    from .augment import RECIPES

    module, name = entry_of(settings).target.split(":")
    kind = getattr(importlib.import_module(f".methods.{module}", __package__), name)
    for option in settings.options:
        if option not in kind.options_type.model_fields:
            raise unknown_name(f"option of {settings.method or 'simclr'}", option, kind.options_type.model_fields)
    try:
        options = kind.options_type.model_validate(settings.options)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"The option {first['loc'][0]} cannot be {first['input']!r}: {first['msg']}.") from None
    if getattr(options, "augmentation", None) not in (None, *RECIPES):
        raise unknown_name("augmentation recipe", options.augmentation, RECIPES)
    return kind, options


def check_method(settings: Retrain | Scorer, encoder: EncoderSettings, *, has_labels: bool) -> None:
    """Refuse a method that cannot run with these options, this encoder or these inputs. It loads no weights."""
    needs = entry_of(settings).needs
    name = settings.method
    _check_samples(settings, encoder)
    if "labels" in needs and isinstance(settings, Scorer):
        raise InputError(f"{name} needs labels, so it cannot score a pool. Choose another scorer.method.")
    if isinstance(settings, Scorer) and not entry_of(settings).scores:
        raise InputError(f"{name} is for retraining, and cannot score a pool. Choose another scorer.method.")
    if entry_of(settings).has_teacher and encoder.pretrained and network_of(settings, encoder) is encoder:
        raise InputError(f"{name} needs a student. Give --student MODEL, or choose another --method.")
    if "labels" in needs and not has_labels:
        answer = ", answer some picks with `curate label`," if entry_of(settings).classifies else ","
        raise InputError(f"{name} needs labels. Give --seed-labels{answer} or choose another method.")
    if settings.options:
        load_method(settings)
    network = network_of(settings, encoder)
    setting = "encoder.model" if network is encoder else "retrain.student"
    for need in set(needs) - {"labels"}:
        if _family(network) not in need.split(" or "):
            raise InputError(f"{name} needs {need}, and {network.model} is not one. Set {setting}.")


def _check_samples(settings: Retrain | Scorer, encoder: EncoderSettings) -> None:
    ours = encoder.samples
    if isinstance(settings, Scorer):
        if ours != "images" and (settings.method or settings.reuse):
            raise InputError(f"A scorer judges views of images, and this run's samples are {ours}. Leave it unset.")
        return
    if ours != "images" and settings.student:
        raise InputError(f"A student is a model of images, and this run's samples are {ours}. Leave it out.")
    if ours != "clips" and settings.held_out_captions:
        raise InputError(f"retrain.held_out_captions is for clips, and this run's samples are {ours}. Leave it out.")
    theirs = entry_of(settings).samples
    if theirs != ours:
        fitting = " or ".join(name for name, entry in METHODS.items() if entry.samples == ours)
        way_out = f"Start a run with --recipe {settings.method}." if ours == "images" else f"Choose {fitting}."
        raise InputError(f"{settings.method} trains on {theirs}, and this run's samples are {ours}. {way_out}")


def check_student(settings: Retrain) -> None:
    """Refuse a student, or its teacher, that timm does not know. It loads no weights."""
    if settings.student:
        _check_timm_model(settings.student, "student")
    if teacher := large_teacher_of(settings):
        _check_timm_model(teacher.model, "teacher")


def _check_timm_model(name: str, role: str) -> None:
    import timm

    folder = name.removeprefix("local-dir:")
    if folder != name and not os.path.isfile(os.path.join(folder, "config.json")):
        raise InputError(f"The {role}'s folder {folder} has no config.json, so it holds no timm model.")
    if ":" not in name and not timm.is_model(name):
        raise unknown_name("timm model", name, timm.list_models())


def _family(encoder: EncoderSettings) -> str | None:
    from timm.layers import PatchEmbed
    from timm.models import ResNet, VisionTransformer

    from ..models.encoder import build_encoder

    backbone = build_encoder(encoder.model_copy(update={"pretrained": False, "weights": None})).backbone
    if isinstance(backbone, VisionTransformer) and isinstance(backbone.patch_embed, PatchEmbed):  # not a hybrid
        return "a vision transformer"
    return "a ResNet" if isinstance(backbone, ResNet) else None
