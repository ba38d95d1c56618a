"""CSI feedback for massive MIMO: denoise a channel estimate, compress it to a few bits, and recover it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ancinet.channels.files.reader import read_channels as read_channels
    from ancinet.channels.noise import add_noise as add_noise
    from ancinet.channels.precoders import precoders as precoders
    from ancinet.channels.scenarios import generate as generate
    from ancinet.channels.scenarios import scenario as scenario
    from ancinet.codecs.base import Codec as Codec
    from ancinet.codecs.feedback import Feedback as Feedback
    from ancinet.codecs.feedback_file import load_feedback as load_feedback
    from ancinet.codecs.feedback_file import save_feedback as save_feedback
    from ancinet.codecs.model_file import load as load
    from ancinet.core.errors import AncinetError as AncinetError
    from ancinet.deployment.export import export as export
    from ancinet.evaluation.metrics import nmse_db as nmse_db
    from ancinet.evaluation.metrics import sgcs as sgcs
    from ancinet.evaluation.sweep import evaluate as evaluate
    from ancinet.training.train import train as train

# Names load on first use, so that importing the package costs nothing.
_MODULES = {
    "AncinetError": "core.errors",
    "Codec": "codecs.base",
    "Feedback": "codecs.feedback",
    "add_noise": "channels.noise",
    "evaluate": "evaluation.sweep",
    "export": "deployment.export",
    "generate": "channels.scenarios",
    "load": "codecs.model_file",
    "load_feedback": "codecs.feedback_file",
    "nmse_db": "evaluation.metrics",
    "precoders": "channels.precoders",
    "read_channels": "channels.files.reader",
    "save_feedback": "codecs.feedback_file",
    "scenario": "channels.scenarios",
    "sgcs": "evaluation.metrics",
    "train": "training.train",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'ancinet' has no attribute '{name}'")
    return getattr(import_module(f"ancinet.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
