"""Plain PyTorch modules, one file a paper. They know nothing of files, scaling or training."""

from ancinet.networks.ancinet import AnciBlock, AnciNet
from ancinet.networks.autoencoder import Autoencoder, Tuning
from ancinet.networks.clnet import CLNet
from ancinet.networks.crnet import CRNet
from ancinet.networks.csinet import CsiNet
from ancinet.networks.csinet_plus import CsiNetPlus
from ancinet.networks.layers import Decoder, Encoder, Unit
from ancinet.networks.precoder_transformer import PrecoderTransformer
from ancinet.networks.stnet import STNet
from ancinet.networks.transnet import TransNet

__all__ = [
    "AnciBlock",
    "AnciNet",
    "Autoencoder",
    "CLNet",
    "CRNet",
    "CsiNet",
    "CsiNetPlus",
    "Decoder",
    "Encoder",
    "PrecoderTransformer",
    "STNet",
    "TransNet",
    "Tuning",
    "Unit",
]
