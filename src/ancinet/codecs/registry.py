"""Codecs by name. Their modules load only when they are used, since some bring PyTorch or Numba."""

from pkgutil import resolve_name
from typing import Any

from ancinet.core.errors import AncinetError, choose

CUSTOM = "custom"  # a network of the user's own
PRECODER_TRANSFORMER = "precoder-transformer"  # the one network that is for precoders alone
PRECODER_NETWORK = "ancinet.codecs.neural_precoder:NeuralPrecoderCodec"
ENTRY_POINTS = "ancinet.codecs"  # the group under which an installed package offers its codecs to the command

NETWORKS = {
    "ancinet": "ancinet.networks.ancinet:AnciNet",
    "ancinet-lite": "ancinet.networks.lite:AnciNetLite",
    "ancinet-no-denoiser": "ancinet.networks.ancinet:AnciNetWithoutDenoiser",
    "ancinet-plain-blocks": "ancinet.networks.ancinet:AnciNetWithPlainBlocks",
    "csinet": "ancinet.networks.csinet:CsiNet",
    "csinet-plus": "ancinet.networks.csinet_plus:CsiNetPlus",
    "crnet": "ancinet.networks.crnet:CRNet",
    "clnet": "ancinet.networks.clnet:CLNet",
    "stnet": "ancinet.networks.stnet:STNet",
    "transnet": "ancinet.networks.transnet:TransNet",
    PRECODER_TRANSFORMER: "ancinet.networks.precoder_transformer:PrecoderTransformer",
}

CODECS: dict[str, Any] = dict.fromkeys([*NETWORKS, CUSTOM], "ancinet.codecs.neural:NeuralCodec") | {
    "csinet-lstm": "ancinet.codecs.csinet_lstm:CsiNetLstmCodec",
    "klt": "ancinet.codecs.linear:KltCodec",
    "topk": "ancinet.codecs.topk:TopKCodec",
    "paths": "ancinet.codecs.paths:PathCodec",
    "precoder": "ancinet.codecs.precoder:PrecoderCodec",
    "etype2": "ancinet.codecs.codebooks.etype2:EType2Codec",
    "etype2-doppler": "ancinet.codecs.codebooks.etype2_doppler:DopplerCodec",
    "type1": "ancinet.codecs.codebooks.type1:Type1Codec",
}


def register(codec: type) -> type:
    """Add a subclass of `Codec` under its `name`, so that `train` and `load` know it. It serves as a decorator."""
    name = getattr(codec, "name", None)
    if not (isinstance(codec, type) and isinstance(name, str)):
        raise AncinetError("a codec is a class, and needs a `name` to be registered under")
    if isinstance(CODECS.get(name), str):
        raise AncinetError(f"{name} is one of the package's own codecs: choose another name")
    CODECS[name] = codec
    return codec


def codec_class(name: str, for_precoders: bool = False) -> Any:
    """A network has one class for channels, and another `for_precoders`."""
    if is_network(name) and (for_precoders or name == PRECODER_TRANSFORMER):
        return resolve_name(PRECODER_NETWORK)
    if name not in CODECS:
        from importlib.metadata import entry_points  # slow, so only for a name that is not ours

        for offered in entry_points(group=ENTRY_POINTS, name=name):
            register(offered.load())
    found = choose(CODECS, name, "codec")
    return resolve_name(found) if isinstance(found, str) else found


def is_network(name: str) -> bool:
    return name in NETWORKS or name == CUSTOM
