import re

import numpy as np
import pytest
import torch
from scipy.io import loadmat

from ancinet.networks import AnciBlock, AnciNet, CRNet, CsiNet, CsiNetPlus
from ancinet.networks.ancinet import PlainBlock
from ancinet.networks.cost import count_multiply_adds, count_parameters
from ancinet.networks.lite import AnciNetLite


@pytest.mark.parametrize(("size", "expected"), [(512, 2_286_618), (128, 713_370), (64, 451_162), (32, 320_058)])
def test_ancinet_has_the_papers_parameters(size, expected):
    network = AnciNet((32, 32), size)
    assert count_parameters(network) == expected
    assert count_parameters(network.denoiser) == 93_394


@pytest.mark.parametrize(("kind", "millions"), [(CsiNet, 2.10), (CsiNetPlus, 2.12), (CRNet, 2.10)])
def test_baselines_have_their_published_parameters(kind, millions):
    assert round(count_parameters(kind((32, 32), 512)) / 1e6, 2) == millions


def test_arithmetic():
    assert count_multiply_adds(AnciNet((32, 32), 512), (2, 32, 32)) == pytest.approx(191e6, abs=1e6)
    assert count_multiply_adds(AnciNetLite((32, 32), 128).handset, (2, 32, 32)) < 10e6
    plain = count_multiply_adds(PlainBlock(), (16, 32, 32))
    anci = count_multiply_adds(AnciBlock(), (16, 32, 32))
    assert plain == pytest.approx(anci, rel=0.03)


RELEASED_NAMES = {
    r"encoder1\.conv3x3_bn": "encoder.features.first.0",
    r"encoder1\.conv1x9_bn": "encoder.features.first.1",
    r"encoder1\.conv9x1_bn": "encoder.features.first.2",
    r"encoder2": "encoder.features.second.0",
    r"encoder_conv\.conv1x1_bn": "encoder.features.merge",
    r"(..coder)_fc": r"\1.dense",
    r"decoder_feature\.conv5x5_bn": "decoder.refine.0",
    r"decoder_feature\.CRBlock(\d)": r"decoder.refine.\1.branches",
    r"path1\.conv3x3": "first.0",
    r"path1\.conv1x9": "first.1",
    r"path1\.conv9x1": "first.2",
    r"path2\.conv1x5": "second.0",
    r"path2\.conv5x1": "second.1",
    r"conv1x1": "merge",
    r"\.bn\.": ".norm.",
}


@pytest.mark.parametrize(("ratio", "published"), [(16, -11.35), (32, -8.93), (64, -6.49)])
def test_released_crnet_weights_give_their_published_scores_on_our_channels(ratio, published, reference, run):
    weights = {}
    for name, array in np.load(reference(f"crnet-indoor-{ratio}.npz")).items():
        for theirs, ours in RELEASED_NAMES.items():
            name = re.sub(theirs, ours, name)
        weights[name] = torch.from_numpy(array)
    network = CRNet((32, 32), 2048 // ratio).eval()
    network.load_state_dict(weights)
    network.decoder.refine[-1] = torch.nn.Sigmoid()
    run("generate indoor -n 4000 --seed 1 --layout csinet -o test.mat")
    planes = torch.from_numpy(loadmat("test.mat")["HT"]).reshape(-1, 2, 32, 32)
    with torch.no_grad():
        errors = torch.cat([network(batch) - batch for batch in planes.split(50)]).square().sum((1, 2, 3))
    energies = (planes - 0.5).square().sum((1, 2, 3))  # this layout is centred on a half
    score = 10 * (errors / energies).mean().log10().item()
    print(f"1/{ratio}: {score:.2f} dB")
    assert score == pytest.approx(published, abs=0.4)
