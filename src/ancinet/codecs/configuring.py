"""Give a codec the settings that a user has chosen for it."""

import copy
from typing import Any

from ancinet.codecs.base import Codec
from ancinet.codecs.options import AUTO
from ancinet.codecs.rank_choice import RankChooser
from ancinet.core.errors import AncinetError
from ancinet.core.options import flag
from ancinet.csi.throughput import parse_snrs


def configured(codec: Codec, settings: dict[str, Any]) -> Codec:
    """`codec` with these settings. It is a copy, so that a caller's own stays as it was."""
    if not settings:
        return codec
    if "ahead" in settings:
        from ancinet.prediction.predictor import check_ahead  # loads Numba

        # The handset predicts before it codes, so every model takes this one.
        codec = copy.copy(configured(codec, {name: value for name, value in settings.items() if name != "ahead"}))
        codec.ahead = check_ahead(settings["ahead"])
        return codec
    for name in settings.keys() - {*codec.settings, "snr"}:
        raise AncinetError(f"{flag(name)} is not a setting of {codec.name}")
    if isinstance(codec, RankChooser):
        kept = {"rank": AUTO, "snr": codec.snr} if settings.get("rank", AUTO) == AUTO else {}
        return configured(codec.inner, kept | settings)
    if settings.get("rank") == AUTO:
        return _choosing_rank(codec, settings)
    if "snr" in settings:
        raise AncinetError(f"--snr is what the handset chooses a rank for: it goes with --rank {AUTO}")
    codec = copy.copy(codec)
    codec.configure(**settings)
    return codec


def _choosing_rank(codec: Codec, settings: dict[str, Any]) -> Codec:
    if codec.predicts_for_itself:
        raise AncinetError(f"{codec.name} takes a fixed --rank, not {AUTO}")
    snr, *others = parse_snrs(settings.get("snr"))
    if others:
        raise AncinetError(f"the handset chooses its rank for one --snr, got {settings['snr']}")
    own = {name: value for name, value in settings.items() if name != "snr"}
    subbands = settings.get("subbands") or codec.usual_subbands()
    return RankChooser(configured(codec, own | {"rank": None, "subbands": subbands}), snr)
