"""Write the folder from which a decoder of one link's path payloads is built and checked."""

from pathlib import Path
from typing import Any

from ancinet.codecs.base import Codec
from ancinet.codecs.model_file import load
from ancinet.codecs.options import AUTO
from ancinet.codecs.paths import PathCodec
from ancinet.codecs.precoder import PrecoderCodec
from ancinet.core.atomic import PathLike, check_output, output_folder, write_bytes
from ancinet.core.errors import AncinetError
from ancinet.core.options import flag, gather
from ancinet.deployment.paths import cases, formats, steps, tables
from ancinet.deployment.paths.link import chosen_link
from ancinet.deployment.paths.options import LinkOptions
from ancinet.sources.options import ReadOptions

FILES = "tables.h", "tables.txt", "tables.mat", "vectors.txt", "vectors.mat"


def export_paths(codec: Codec, folder: PathLike, data: Any, force: bool, options: dict[str, Any]) -> list[Path]:
    """Write `FILES` and return their paths. `options` are all the other keywords of `export`."""
    reading = gather(ReadOptions, options)
    link_options = gather(LinkOptions, options)
    for name in options.keys() - vars(reading).keys() - vars(link_options).keys():
        if options[name] is not None and options[name] is not False:
            raise AncinetError(f"{flag(name)} is for networks, and this is a path model")
    codec = load(codec, rank=link_options.rank, subbands=link_options.subbands)
    if not isinstance(codec, PathCodec | PrecoderCodec):
        raise AncinetError(f"each rank has its own tables: export them one by one, with a --rank other than {AUTO}")
    link = chosen_link(codec, data, reading, link_options)
    with output_folder(folder) as target:
        paths = [check_output(target / name, force) for name in FILES]
        if isinstance(codec, PathCodec) and not link.holds_precoders:
            arrays = tables.of_channels(codec, link)
            vectors = {case.name: steps.of_channel(codec, link, case) for case in cases.of_channels(codec, link)}
        else:
            inner = codec.for_precoders if isinstance(codec, PathCodec) else codec
            arrays = tables.of_precoders(inner, link)
            vectors = {case.name: steps.of_precoders(inner, link, case) for case in cases.of_precoders(inner, link)}
        title = f"Path payloads on {link}, for decoder {codec.decoder_digest[:12]}"
        contents = [
            formats.c_header(arrays, title),
            formats.text({"tables": arrays}),
            formats.matlab(arrays),
            formats.text(vectors),
            formats.matlab(vectors),
        ]
        for path, content in zip(paths, contents, strict=True):
            write_bytes(path, content, force)
    return paths
