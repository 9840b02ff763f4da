"""Loading a timm network with all its weights or not at all, and a hash of what was loaded."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from timm.models import load_state_dict
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook

from ..errors import InputError

Create = Callable[..., nn.Module]
"""`timm.create_model` for one model, which takes further keywords."""

# Of a checkpoint with two networks, the one that its authors evaluate: MoCo, MoCo v3, DINO and iBOT, BYOL.
_EVALUATED = re.compile(r"encoder_q|base_encoder|teacher|online")
_HEADS = frozenset({"head", "fc", "classifier"})
_POSITION_TABLE = re.compile(r"pos_embed|rel_pos|relative_position|attention_biases")


def published(create: Create, name: str) -> nn.Module:
    """The network with the weights that its name stands for."""
    with _loads() as loads:
        backbone = create(pretrained=True)
    for missing, _ in loads:
        _refuse_missing(f"The checkpoint of {name}", missing)
    return backbone


def from_file(create: Create, name: str, file: str) -> tuple[nn.Module, str]:
    """The network with a file's weights, and the prefix, such as `encoder_q.`, under which the file held them."""
    try:
        state = load_state_dict(file)
    except Exception as error:
        raise InputError(f"{file} is not a safetensors file, or is cut short ({first_line(error)}).") from error
    if not state:
        raise InputError(f"{file} holds no weights.")
    what = f"{file} does not fit {name}: it"
    try:
        return _with_state(create, state, what), ""  # timm itself renames the keys of many original releases
    except InputError:
        prefix = _prefix(state, create(pretrained=False).state_dict().keys(), file)
        if not prefix:
            raise
    inner = {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}
    return _with_state(create, inner, what), prefix


def state_hash(network: nn.Module) -> str:
    """Sixteen hexadecimal digits for the weights in a network that is on the CPU.

    Position tables count by shape alone. timm resamples them for the image size, and processors round that differently.
    """
    digest = hashlib.sha256()
    for key, value in network.state_dict().items():
        digest.update(repr(tuple(value.shape)).encode())
        if not _POSITION_TABLE.search(key):
            digest.update(value.contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]


def first_line(error: Exception) -> str:
    """The cause of an error. torch puts that of a failed load on the line after a heading."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip() and not line.endswith(":")]
    return lines[0][:200].rstrip(".") if lines else type(error).__name__


def _with_state(create: Create, state: Mapping[str, Tensor], what: str) -> nn.Module:
    # Without a blank `source`, timm prefers the weights of an hf-hub: or local-dir: model to these.
    overlay = {"state_dict": dict(state), "source": "", "custom_load": False}
    try:
        with _loads() as loads:
            backbone = create(pretrained=True, pretrained_cfg_overlay=overlay)
    except Exception as error:
        raise InputError(f"{what} cannot be loaded ({first_line(error)}). Set encoder.model to its model.") from error
    missing, unused = loads[-1]
    _refuse_missing(what, missing)
    # A head or a decoder may be left over. More layers or tokens mean a larger model, of which this would be a stump.
    parts = {key.partition(".")[0] for key in backbone.state_dict()} - _HEADS | {"reg_token"}
    if surplus := [key for key in unused if key.partition(".")[0] in parts]:
        raise InputError(
            f"{what} has {len(surplus):,} weights for layers that this model lacks, such as {surplus[0]}. "
            "Set encoder.model to its model."
        )
    backbone.pretrained_cfg.pop("state_dict")  # type: ignore[union-attr, operator]
    return backbone


def _refuse_missing(what: str, missing: list[str]) -> None:
    if missing:
        raise InputError(
            f"{what} lacks {len(missing):,} of the network's weights, such as {missing[0]}, which would stay random. "
            "Set encoder.model to the model that it was saved from, or save it under timm's names."
        )


@contextmanager
def _loads() -> Iterator[list[tuple[list[str], list[str]]]]:
    """Gathers the missing and the unused keys when a network that is built in the block loads weights.

    timm builds and loads in one call, and mostly just logs such keys. They are taken from it, for the caller to judge.
    """
    loads: list[tuple[list[str], list[str]]] = []
    hooks: dict[nn.Module, Any] = {}
    children: set[nn.Module] = set()

    def gather(module: nn.Module, keys: Any) -> None:
        if module not in children:  # the whole network, which comes last
            loads.append((keys.missing_keys[:], keys.unexpected_keys[:]))
            keys.missing_keys.clear()
            keys.unexpected_keys.clear()

    def watch(parent: nn.Module, name: str, child: nn.Module) -> None:
        children.add(child)
        if parent not in hooks:
            hooks[parent] = parent.register_load_state_dict_post_hook(gather)

    try:
        with register_module_module_registration_hook(watch):
            yield loads
    finally:
        for hook in hooks.values():
            hook.remove()


def _prefix(state: Collection[str], expected: Collection[str], file: str) -> str:
    """What stands before most of the `expected` keys, or else before all keys."""
    starts = ((key, dot.end()) for key in state for dot in re.finditer(r"^|\.", key))
    hits = Counter(key[:start] for key, start in starts if key[start:] in expected)
    if not hits:
        return "".join(os.path.commonprefix(list(state)).rpartition(".")[:2])  # noqa: RUF071 - keys, not paths
    most = max(hits.values())
    best = sorted(prefix for prefix, count in hits.items() if count == most)
    evaluated = [prefix for prefix in best if _EVALUATED.search(prefix)]
    if len(best) > 1 and len(evaluated) != 1 and 2 * most > len(expected):
        raise InputError(f"{file} holds several networks, under {' and '.join(best[:4])} Save one of them alone.")
    return (evaluated or best)[0]
