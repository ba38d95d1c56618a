"""The link that an export is for."""

from dataclasses import replace
from typing import Any

from ancinet.codecs.base import Codec
from ancinet.core.errors import AncinetError, whole_number
from ancinet.core.options import flag, given
from ancinet.core.streams import Purpose, Stream
from ancinet.csi.link import Band, Link, Panel
from ancinet.deployment.paths.options import LinkOptions
from ancinet.sources.files.orders import parse_nulls
from ancinet.sources.options import ReadOptions
from ancinet.sources.scenarios import check_options_apply, is_scenario, open_source, scenario

USUAL_SCENARIO = "indoor"


def chosen_link(codec: Codec, data: Any, reading: ReadOptions, options: LinkOptions) -> Link:
    """The link of what `codec` sends: of `data`, or else of its own link as the options change it."""
    if data is not None:
        return _link_of(codec, data, reading, options)
    check_options_apply(replace(reading, null_subcarriers=None), None)
    if codec.task == "precoder":
        link = _of_precoders(codec, reading, options)
    else:
        link = _of_channels(codec, reading, options)
    if reading.array is not None:
        link = replace(link, panel=Panel.parse(reading.array))
    return codec.coded_link(link, "this link")


def _link_of(codec: Codec, data: Any, reading: ReadOptions, options: LinkOptions) -> Link:
    check_options_apply(reading, data)
    settings = {"num_subcarriers": options.subcarriers, "user_antennas": options.user_antennas}
    settings = {name: value for name, value in settings.items() if value is not None}
    if not is_scenario(data):
        for name in settings:
            raise AncinetError(f"{flag(name.removeprefix('num_'))} does not apply: the data has its own link")
        codec.check_rows(reading.delay_rows)
    wants_precoders = codec.task == "precoder"
    stream = Stream.of(0, Purpose.VALIDATE)
    source = open_source(data, reading, stream, 1, shape=codec.shape, precoders=wants_precoders, settings=settings)
    return codec.coded_link(source.link, source.name)


def _of_precoders(codec: Codec, reading: ReadOptions, options: LinkOptions) -> Link:
    for name in given(replace(reading, array=None)) | given(replace(options, rank=None, subbands=None)):
        raise AncinetError(f"{flag(name)} describes channels: a link of precoders takes --array, --rank and --subbands")
    own = codec.site.link or codec.bare_link()
    return Link(own.panel, Band(codec.usual_subbands()), codec.rank or own.receivers, holds_precoders=True)


def _of_channels(codec: Codec, reading: ReadOptions, options: LinkOptions) -> Link:
    link = codec.site.link or scenario(USUAL_SCENARIO).link
    if options.subcarriers is not None:
        subcarriers = whole_number(options.subcarriers, "--subcarriers", 1)
        link = replace(link, band=Band(subcarriers, uncut=subcarriers))
    if reading.delay_rows is not None:
        rows = whole_number(reading.delay_rows, "--delay-rows", 1)
        link = replace(link, band=Band(rows, uncut=link.band.uncut))
    if reading.null_subcarriers is not None:
        if link.band.uncut != link.band.subcarriers:
            raise AncinetError("--null-subcarriers needs a whole band: give --subcarriers, and no --delay-rows")
        link = link.with_band(nulls=sorted(parse_nulls(reading.null_subcarriers, link.band.subcarriers)))
    if options.user_antennas is not None:
        link = replace(link, receivers=options.user_antennas)
    return link
