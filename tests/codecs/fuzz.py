"""Damage the golden files at random: `python fuzz.py MUTATIONS [SEED]`.

A file with damaged bytes must be refused in one line, or give exactly what it gave before. One that was edited and then
resealed, so that its digest or checksum holds, must be refused in one line, or work and give finite numbers.
"""

import faulthandler
import json
import logging
import sys
import tempfile
import traceback
import warnings
import zlib
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import safetensors.numpy

import ancinet
from ancinet.bitstream.feedback_file import CHECKSUM, HEADER, Header
from ancinet.core.archive import METADATA_KEY, digest, read_archive
from ancinet.inspection import describe
from ancinet.sources.options import ReadOptions

GOLDEN = Path(__file__).parent / "golden"
MODELS = sorted(GOLDEN.rglob("*.safetensors"))
FEEDBACK = sorted(GOLDEN.rglob("*.csi"))
PATIENCE_S = 240  # for one file, which may have to wait for kernels to compile
NUMBERS = [0, 1, -1, 2, 3, 7, 64, 1000, 2**31, 2**70, 0.5, 1e-300, 1e300, np.nan, np.inf]
ODD_VALUES = [*NUMBERS, None, True, False, "", "x", "klt", "custom", [], [0], [[1, 2]], {}, {"a": 1}]


def pick(choices, rng):
    return choices[rng.integers(len(choices))]


def damaged(content, rng):
    data = bytearray(content)
    at = int(rng.integers(len(data) if rng.random() < 0.5 else min(len(data), 3000 if len(data) > 3000 else 70)))
    match rng.integers(6):
        case 0:
            data[at] ^= 1 << rng.integers(8)
        case 1:
            data[at : at + 8] = rng.bytes(8)
        case 2:
            del data[at:]
        case 3:
            data[at:at] = rng.bytes(rng.integers(1, 20))
        case 4:
            data[at : at + 4] = b"\xff" * 4
        case _:
            data[at] = rng.choice(list(b'0123456789"{}[],-e '))
    return bytes(data)


def edit_json(tree, rng):
    """Change or remove one value somewhere in a dictionary or a list."""
    key = pick(list(tree) if isinstance(tree, dict) else range(len(tree)), rng)
    value = tree[key]
    if value and isinstance(value, dict | list) and rng.random() < 0.85:
        edit_json(value, rng)
    elif rng.random() < 0.1:
        del tree[key]
    elif type(value) is int and rng.random() < 0.5:
        tree[key] = pick([value - 1, value + 1, 2 * value, value // 2], rng)
    else:
        tree[key] = pick(ODD_VALUES, rng)


def edit_tensor(tensors, rng):
    name = pick(sorted(tensors), rng)
    tensor = np.atleast_1d(tensors.pop(name)).copy()
    value = np.array(float(pick([*NUMBERS, 6e4, 3e38, 1e-38], rng))).astype(tensor.dtype)
    match rng.integers(8):
        case 0:
            return
        case 1:
            tensor = pick([tensor[:-1], tensor[:0], tensor[None], tensor.ravel(), tensor.T], rng)
        case 2:
            tensor = tensor.astype(pick(["f2", "f4", "f8", "i4", "i8", "u1", "?"], rng))
        case 3 | 4:
            tensor[...] = value
        case _ if tensor.size:
            tensor.flat[rng.integers(tensor.size)] = value
    tensors[name] = np.ascontiguousarray(tensor)


def resealed_model(file, rng):
    header, tensors = read_archive(file, "model")
    if tensors and rng.random() < 0.5:
        edit_tensor(tensors, rng)
    else:
        edit_json(header, rng)
    text = json.dumps(header | {"digest": digest(header, tensors)})
    return safetensors.numpy.save(tensors, {METADATA_KEY: text})


def resealed_feedback(file, rng):
    content = file.read_bytes()[: -CHECKSUM.size]
    header = Header(*HEADER.unpack_from(content))
    body_start = HEADER.size + (header.extra if header.version > 1 else 0)
    text = content[HEADER.size : body_start]
    body = content[body_start:]
    match rng.integers(6):
        case 0:
            field = pick(["version", "kind", "size", "extra", "users"], rng)
            header = header._replace(**{field: pick([0, 1, 2, 65535, getattr(header, field) + 1], rng)})
        case 1:
            header = header._replace(decoder=damaged(header.decoder, rng))
        case 2 | 3 if text:
            described = json.loads(text)
            edit_json(described, rng)
            text = json.dumps(described).encode()
            header = header._replace(extra=len(text))
        case 4:
            body = rng.bytes(len(body))
        case _:
            body = damaged(body, rng)
    content = HEADER.pack(*header) + text + body
    return content + CHECKSUM.pack(zlib.crc32(content))


def finite(result):
    assert np.isfinite(result.stored if isinstance(result, ancinet.Csi) else result).all(), "a NaN came out"


def use_model(path, original):
    codec = ancinet.load(path)
    rng = np.random.default_rng(0)
    rows, columns = loaded(original).shape
    for rows_given, bits in (rows, None), (rows if codec.task == "precoder" else 2 * rows, 100):
        samples = rng.normal(size=(2, rows_given, 2 * columns)).view(complex)
        samples[:, 1, 1] = 30
        finite(codec.decode(codec.encode(samples, bits)))
    if codec.can_denoise:
        finite(codec.denoise(samples))
    finite(codec.decode(rng.bytes(13), 100))
    ancinet.evaluate(codec, samples, bits=100)


@cache
def loaded(file):
    """The model of a golden file."""
    name = file.name.split(".")[0]
    beside = file.with_name(f"{name}.safetensors")
    if beside.exists():
        return ancinet.load(beside)
    is_shipped = name == "etype2" or file.parent.name in ("shipped", "links")
    return ancinet.load(name if is_shipped else GOLDEN / beside.name)


def use_feedback(path, original):
    finite(loaded(original).decode(ancinet.load_feedback(path)))


def contents(path, is_model):
    if is_model:
        header, tensors = read_archive(path, "model")
        return header, {name: tensor.tobytes() for name, tensor in tensors.items()}
    feedback = ancinet.load_feedback(path)
    return vars(feedback) | {"rows": feedback.rows.tolist()}


def outcome(action):
    try:
        action()
    except ancinet.AncinetError as error:
        assert "\n" not in str(error)
        return "refused"
    return "used"


def try_resealed(file, scratch, rng):
    reseal, use = (resealed_model, use_model) if file in MODELS else (resealed_feedback, use_feedback)
    scratch.write_bytes(reseal(file, rng))
    outcome(lambda: describe(str(scratch), ReadOptions()))
    return outcome(lambda: use(scratch, file))


def try_damaged(file, scratch, rng):
    def read():
        assert contents(scratch, file in MODELS) == contents(file, file in MODELS), "it was read, and differs"

    scratch.write_bytes(damaged(file.read_bytes(), rng))
    outcome(read)


def fuzz(mutations, seed, scratch):
    outcomes = Counter()
    for index in range(mutations):
        faulthandler.dump_traceback_later(PATIENCE_S, exit=True)
        rng = np.random.default_rng([seed, index])
        file = pick(MODELS if index % 2 else FEEDBACK, rng)
        try:
            outcomes[try_resealed(file, scratch, rng)] += 1
            try_damaged(file, scratch, rng)
        except Exception:
            outcomes["failed"] += 1
            print(f"mutation {index} of {file.name}:", traceback.format_exc(limit=-2), file=sys.stderr)
    return outcomes


if __name__ == "__main__":
    faulthandler.enable()
    logging.disable()
    warnings.simplefilter("ignore", RuntimeWarning)  # NumPy's, on the way to an overflow that is then refused
    with tempfile.TemporaryDirectory() as folder:
        outcomes = fuzz(int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0, Path(folder) / "damaged")
    print(json.dumps(outcomes))
    sys.exit(outcomes["failed"] > 0)
