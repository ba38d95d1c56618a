"""What `ancinet inspect` says of a channel file."""

from ancinet.core.arrays import describe_shape
from ancinet.csi.link import Link
from ancinet.sources.files.containers import KINDS
from ancinet.sources.files.orders import format_indices
from ancinet.sources.files.selection import shapes_in
from ancinet.sources.files.stored import StoredChannels


def facts_of(file: StoredChannels) -> dict[str, str]:
    selection = file.selection
    link = file.link
    place = KINDS[selection.container.kind]
    if selection.files:
        place = f"a folder of {selection.files} files, the first of them {place}"
    domain = "subband × port" if link.holds_precoders else "delay × angle"
    samples = file.users * file.samples_a_user
    facts = {
        "holds": f"{'precoders' if link.holds_precoders else 'channels'}, in {place}",
        "variable": f"{selection.key}: {selection.variable.dtype} {list(selection.variable.shape)}",
        "axes": "the CsiNet layout" if file.is_csinet else str(file.layout),
        "read as": f"{samples} samples of {describe_shape(link.shape)} ({domain})",
        "users": str(file.users),
        "time steps": str(file.steps),
        **_facts_of_link(link),
    }
    used = [part.name for part in selection.parts]
    others = [f"{name} {shape}" for name, shape in shapes_in(selection.container).items() if name not in used]
    if others:
        facts["other variables"] = ", ".join(others[:20])
    return facts


def _facts_of_link(link: Link) -> dict[str, str]:
    panel = link.panel
    band = link.band
    facts = {"layers" if link.holds_precoders else "user antennas": str(link.receivers)}
    if panel.is_declared:
        facts["array"] = f"{panel} (columns, rows, polarisations)"
    else:
        facts["array"] = f"{panel.ports} ports, not declared"
    if panel.spacing:
        facts["antenna spacing"] = f"{panel.spacing:g} wavelengths"
    if band.is_cut:
        facts["delay window"] = f"{band.subcarriers} rows of {band.uncut}, from row {band.first_row}"
    if band.nulls:
        facts["null subcarriers"] = f"{format_indices(band.nulls)}, counted from the lowest"
    if band.spacing_hz:
        facts["bandwidth"] = f"{band.spacing_hz * band.subcarriers / 1e6:g} MHz"
    if band.carrier_hz:
        facts["carrier"] = f"{band.carrier_hz / 1e9:g} GHz"
    if link.interval_s:
        facts["interval"] = f"{link.interval_s * 1e3:g} ms"
    return facts
