"""The interface that every codec shares."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ancinet.bitstream.reports import Feedback, payload_bytes
from ancinet.core.archive import digest
from ancinet.core.arrays import Channels, Shape, Tensors, as_channels, chunk_rows, describe_shape
from ancinet.core.atomic import PathLike
from ancinet.core.errors import AncinetError
from ancinet.core.threads import spans
from ancinet.sources.base import Source
from ancinet.sources.files.reader import Reading
from ancinet.sources.scenarios import scenario

MAX_BITS = 2**16


@dataclass(frozen=True)
class Cost:
    """One half's trainable parameters, and its multiply-adds a sample where they do not depend on the sample."""

    parameters: int
    multiply_adds: int | None


@dataclass(frozen=True)
class Examples:
    """What a codec is fitted to: inputs, and what each should come back as if that is known."""

    noisy: Channels
    clean: Channels | None


class Codec(ABC):
    """Turns noisy samples of one shape into feedback, and feedback into clean samples.

    A subclass implements the underscored methods, on input that is already checked.
    """

    name: str
    task = "channel"  # or "precoder": it sets what the samples are, and how they are scored
    min_bits = 32
    default_bits: int | None = None  # None sends float codewords
    trims_payloads = False  # whether, without a budget, it sends only what is worth sending
    codeword_size: int | None = None

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.record: dict[str, Any] = {}  # how it was trained

    def encode(self, noisy: Any, bits: int | None = None) -> Feedback:
        """Compress `noisy`, complex [sample, delay, angle], to codewords or to at most `bits` bits a sample."""
        samples, trimmed, bits = self.check(noisy), self.trims_payloads and bits is None, self.payload_bits(bits)
        rows = self._in_chunks(lambda some: self._encode(some, bits), samples)
        return Feedback(rows, self.decoder_digest, bits, trimmed=trimmed)

    def decode(self, feedback: Feedback | Sequence[bytes] | bytes, bits: int | None = None) -> Channels:
        """Recover complex [sample, delay, angle] in the sender's units. Bare payloads need the `bits` they had."""
        if not isinstance(feedback, Feedback):
            feedback = self._from_payloads([feedback] if isinstance(feedback, bytes) else feedback, bits)
        self.check_feedback(feedback)
        if not np.isfinite(feedback.rows).all():
            raise AncinetError("the feedback holds a NaN or an infinite value")
        return self._in_chunks(lambda rows: self._decode(rows, feedback.bits), feedback.rows)

    def denoise(self, noisy: Any) -> Channels:
        """Estimate the clean channels without compressing them."""
        return self._in_chunks(self._denoise, self.check(noisy))

    def save(self, path: PathLike, force: bool = False) -> None:
        """Write a model file."""
        from ancinet.codecs.model_file import save_model

        save_model(self, path, force)

    def reading(self, options: Reading) -> Reading:
        """The user's `options` for reading a file, with what this model expects of it."""
        profile = self.record.get("delay_profile")
        if self.task == "precoder":
            return replace(options, precoders=True)
        return replace(options, model_rows=self.shape[0], model_profile=None if profile is None else np.array(profile))

    def scenario(self) -> Any:
        """The scenario that this model was trained on, if it was one."""
        settings: dict[str, Any] = self.record.get("scenario") or {}
        settings = {name: tuple(value) if isinstance(value, list) else value for name, value in settings.items()}
        return scenario(**settings) if settings else None

    def for_source(self, source: Source, as_precoders: bool = False) -> "Codec":
        """This codec, once it is known to take the samples of `source`. A codebook takes on their shape."""
        rows, columns = source.shape
        if source.holds_precoders and self.task != "precoder":
            raise AncinetError(f"{source.name} holds precoders, but this {self.name} model takes channels")
        if not source.holds_precoders and (self.task == "precoder" or (as_precoders and rows > self.shape[0])):
            rows = self.shape[0]
        self.check_shape((rows, columns), source.name)
        return self

    def for_feedback(self, feedback: Feedback) -> "Codec":
        """This codec, once it is known to be the one that `feedback` names."""
        self.check_feedback(feedback)
        return self

    def check(self, values: Any) -> Channels:
        samples = as_channels(values)
        self.check_shape(samples.shape[1:], "the input")
        return samples

    def check_shape(self, shape: tuple[int, ...], source: str) -> None:
        if tuple(shape) != self.shape:
            axes = "delay × angle" if self.task == "channel" else "subband × port"
            raise AncinetError(
                f"the model takes samples of {describe_shape(self.shape)} ({axes}), "
                f"but {source} has {describe_shape(shape)}"
            )

    def check_feedback(self, feedback: Feedback) -> None:
        if feedback.decoder != self.decoder_digest:
            raise AncinetError(
                f"this feedback was made for another model: it names decoder {feedback.decoder[:12]}, "
                f"and this one is {self.decoder_digest[:12]}"
            )
        bits = self.payload_bits(feedback.bits)
        width = (self.codeword_size or 0) + 1 if bits is None else payload_bytes(bits)
        if feedback.rows.shape[1:] != (width,) or feedback.rows.dtype != (np.float32 if bits is None else np.uint8):
            raise AncinetError(
                f"this model's feedback has rows of {width}, not {feedback.rows.dtype} {feedback.rows.shape}"
            )

    def payload_bits(self, bits: int | None) -> int | None:
        """The length of the payloads that a budget of `bits` gives."""
        if bits is None:
            return self.default_bits
        if bits < self.min_bits:
            raise AncinetError(f"{bits} bits are too few for {self.name}: the least that works is {self.min_bits}")
        if bits > MAX_BITS:
            raise AncinetError(f"{bits} bits a sample are over the limit of {MAX_BITS}")
        return operator.index(bits)

    @cached_property
    def decoder_digest(self) -> str:
        """Identifies all that decoding depends on, and nothing else."""
        tensors = {name: t for name, t in self.state()[1].items() if not name.startswith(("encoder.", "denoiser."))}
        return digest([self.shape, self._decoder_settings()], tensors)

    @property
    def can_denoise(self) -> bool:
        return type(self)._denoise is not Codec._denoise

    def _from_payloads(self, payloads: Sequence[bytes], bits: int | None) -> Feedback:
        if self.trims_payloads and bits is None:
            payloads = [bytes(each).ljust(payload_bytes(self.default_bits or 0), b"\0") for each in payloads]
        bits = self.payload_bits(bits)
        if bits is None or not all(isinstance(each, bytes) and len(each) == payload_bytes(bits) for each in payloads):
            raise AncinetError("decode takes Feedback, or payloads of ⌈bits / 8⌉ bytes together with their `bits`")
        rows = np.frombuffer(b"".join(payloads), np.uint8).reshape(len(payloads), payload_bytes(bits))
        return Feedback(rows.copy(), self.decoder_digest, bits)

    def _in_chunks(self, function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
        """`function(rows)`, with little memory beyond the result's own."""
        size = chunk_rows(self.shape)
        first = function(rows[:size])
        result = np.empty((len(rows), *first.shape[1:]), first.dtype)
        for span in spans(len(rows), size):
            result[span] = function(rows[span]) if span.start else first
        return result

    def _decoder_settings(self) -> Any:
        return [self.name, self.state()[0]]

    def _denoise(self, noisy: Channels) -> Channels:
        raise AncinetError(f"this {self.name} model has no denoiser: use encode and decode")

    @abstractmethod
    def _encode(self, noisy: Channels, bits: int | None) -> np.ndarray:
        """The rows of the feedback."""

    @abstractmethod
    def _decode(self, rows: np.ndarray, bits: int | None) -> Channels: ...

    @abstractmethod
    def costs(self) -> tuple[Cost, Cost]:
        """For the handset, then for the base station."""

    @abstractmethod
    def state(self) -> tuple[dict[str, Any], Tensors]:
        """Settings for JSON, and arrays. Names of arrays that only the handset needs start with `encoder.`."""

    @classmethod
    @abstractmethod
    def from_state(cls, name: str, shape: Shape, settings: dict[str, Any], tensors: Tensors) -> Self: ...
