"""Codecs by name. Their modules load only when they are used, since some bring PyTorch or Numba."""

from pkgutil import resolve_name
from typing import Any

from ancinet.core.errors import choose

CUSTOM = "custom"  # a network of the user's own

NETWORKS = {
    "ancinet": "ancinet.networks.ancinet:AnciNet",
    "ancinet-lite": "ancinet.networks.lite:AnciNetLite",
    "ancinet-no-denoiser": "ancinet.networks.ancinet:AnciNetWithoutDenoiser",
    "ancinet-plain-blocks": "ancinet.networks.ancinet:AnciNetWithPlainBlocks",
    "csinet": "ancinet.networks.csinet:CsiNet",
    "csinet-plus": "ancinet.networks.csinet_plus:CsiNetPlus",
    "crnet": "ancinet.networks.crnet:CRNet",
}

CODECS = dict.fromkeys([*NETWORKS, CUSTOM], "ancinet.codecs.neural:NeuralCodec") | {
    "klt": "ancinet.codecs.linear:KltCodec",
    "topk": "ancinet.codecs.topk:TopKCodec",
    "paths": "ancinet.codecs.paths:PathCodec",
    "precoder": "ancinet.codecs.precoder:PrecoderCodec",
    "etype2": "ancinet.codecs.codebooks.etype2:EType2Codec",
}


def codec_class(name: str) -> Any:
    return resolve_name(choose(CODECS, name, "codec"))
