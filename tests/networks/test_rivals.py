"""CLNet, STNet and TransNet."""

import numpy as np
import pytest
import torch
from onnxruntime import InferenceSession
from torch import nn

import ancinet
from ancinet.backends.runner import to_planes
from ancinet.bitstream import scaling
from ancinet.networks import CLNet, STNet, TransNet, starts, stnet, transnet
from ancinet.networks.cost import count_multiply_adds, count_parameters

RIVALS = {"clnet": CLNet, "stnet": STNet, "transnet": TransNet}
PARAMETERS = {
    CLNet: [2_101_958, 1_053_126, 528_710, 266_502, 135_398],
    STNet: [2_124_957, 1_076_125, 551_709, 289_501, 158_397],
    TransNet: [2_678_912, 1_630_080, 1_105_664, 843_456, 712_352],
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("kind", PARAMETERS)
def test_parameters_are_those_of_the_released_code(kind):
    assert [count_parameters(kind((32, 32), 2048 // ratio)) for ratio in (4, 8, 16, 32, 64)] == PARAMETERS[kind]


def test_transnets_multiply_adds():
    attention = 4 * 32 * 64 * 64 + 2 * 32 * 32 * 64
    feed_forward = 2 * 32 * 64 * 2048
    by_hand = 6 * attention + 4 * feed_forward + 2 * 2048 * 128
    assert count_multiply_adds(TransNet((32, 32), 128), (2, 32, 32)) == by_hand


def test_transnets_decoder_is_pytorchs_layer_over_one_samples_tokens():
    ours = transnet.DecoderLayer(8)
    theirs = nn.TransformerDecoderLayer(8, 2, dropout=0, batch_first=True)
    with torch.no_grad():
        for own, other in (ours.attention, theirs.self_attn), (ours.memory_attention, theirs.multihead_attn):
            other.in_proj_weight.copy_(torch.cat([own.query.weight, own.key.weight, own.value.weight]))
            other.in_proj_bias.copy_(torch.cat([own.query.bias, own.key.bias, own.value.bias]))
            other.out_proj.load_state_dict(own.output.state_dict())
        slices = ours.feed_forward
        theirs.linear1.weight.copy_(torch.cat([layer.weight for layer in slices.hidden]))
        theirs.linear1.bias.copy_(torch.cat([layer.bias for layer in slices.hidden]))
        theirs.linear2.weight.copy_(torch.cat([layer.weight for layer in slices.outputs], dim=1))
        slices.bias.copy_(theirs.linear2.bias)
    angle_first = torch.randn(3, 2, 6, 4)
    memory = angle_first.view(3, 6, 8)
    expected = ours.norm(theirs(theirs(memory, memory), memory)).view(3, 2, 6, 4)
    torch.testing.assert_close(ours(angle_first.mT), expected.mT)


@pytest.mark.parametrize("training", [False, True])
def test_stnets_local_attention_is_the_released_one(training):
    layer = stnet.LocalAttention(32).train(training)
    rows = torch.randn(3, 2, 32, 32)
    queries, keys, values = layer.projection(layer.norm(rows)).view(3, 2, 16, 8, 3, 4, 2).unbind(dim=4)
    weights = (torch.einsum("scgqhd,scgkhd->schgqk", queries, keys) / 8**0.5).softmax(dim=-1)
    attended = torch.einsum("schgqk,scgkhd->schgqd", weights, values)
    arranged = attended.reshape(3, 4, 4, 8, 8, 2).transpose(2, 3).reshape(3, 2, 32, 32)
    torch.testing.assert_close(layer(rows), rows + layer.output(arranged))


def test_stnets_global_attention_is_the_released_one():
    layer = stnet.GlobalAttention(32)
    rows = torch.randn(3, 2, 32, 32)
    kernel = layer.summary.weight.view(2, 2, 8, 8)
    summary = layer.summary_norm(nn.functional.conv2d(layer.norm(rows), kernel, layer.summary.bias, stride=8))
    values = layer.key_and_value(summary).view(3, 2, 2, 4, 4)[:, :, 1]
    arranged = values.transpose(1, 2)[:, :, :, None].expand(3, 4, 2, 64, 4).reshape(3, 2, 32, 32)
    torch.testing.assert_close(layer(rows), rows + layer.output(arranged))


def error_db(outputs, planes):
    return 10 * ((outputs - planes).square().sum() / planes.square().sum()).log10().item()


@pytest.mark.parametrize("shape", [(32, 32), (13, 11)])
@pytest.mark.parametrize("kind", RIVALS.values())
@torch.no_grad()
def test_each_starts_near_the_klt(kind, shape):
    channels = ancinet.generate("indoor", 300, seed=1, delay_rows=shape[0], num_antennas=shape[1])
    planes = to_planes(scaling.divide(channels, scaling.peak_scales(channels)))
    reals = planes[0].numel()
    klt = nn.Linear(reals, reals // 16, bias=False), nn.Linear(reals // 16, reals)
    starts.set_to_klt(*klt, planes[32:])
    network = kind(shape, reals // 16)
    network.start_codec(planes[32:64], planes[32:], keep_decoder=False)
    held_out = planes[:32]
    linear = nn.Sequential(*klt)(held_out.flatten(1)).view(held_out.shape)
    assert error_db(network.eval()(held_out), held_out) == pytest.approx(error_db(linear, held_out), abs=0.6)


def test_transnet_refuses_a_single_delay_row():
    with pytest.raises(ancinet.AncinetError, match="at least 2"):
        TransNet((1, 8), 4)


@pytest.fixture(scope="module", params=RIVALS)
def trained(request, oblong):
    return ancinet.train(oblong, codec=request.param, ratio="1/8", epochs=12, cnr="inf")


def test_each_learns(trained):
    history = trained.record["history"]
    assert history[-1]["training_nmse_db"] < history[1]["training_nmse_db"] - 0.2


@pytest.mark.parametrize("name", RIVALS)
def test_each_takes_another_networks_decoder(name, oblong):
    lender = ancinet.train(oblong, codec="csinet", ratio="1/8", epochs=0.1, cnr="inf")
    for role in "decoder", "teacher":
        borrower = ancinet.train(oblong, codec=name, epochs=0.1, cnr="inf", **{role: lender})
        assert np.isfinite(borrower.decode(borrower.encode(oblong))).all()


@pytest.mark.parametrize("trained", ["stnet"], indirect=True)  # it has the most reshapes, and an export takes seconds
def test_onnx_gives_the_same_channels(trained, oblong, run):
    trained.save("model")
    run("export model -o deploy")
    channels = oblong[:3, ..., None].view(np.float32)
    codeword, scale = InferenceSession("deploy/handset.onnx").run(None, {"channel": channels})
    (found,) = InferenceSession("deploy/base_station.onnx").run(None, {"codeword": codeword, "scale": scale})
    assert ancinet.nmse_db(found.view(np.complex64)[..., 0], trained.decode(trained.encode(oblong[:3]))) < -50
