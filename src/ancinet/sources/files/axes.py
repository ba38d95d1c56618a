"""Name the axes of a selected array: as the user says, as the file remembers, or as ours."""

from ancinet.core.errors import AncinetError
from ancinet.sources.files.containers import MATLAB_KINDS
from ancinet.sources.files.layout import OWN_AXES, PRECODER_AXES_BY_COUNT, REPEATABLE_AXES, Layout, split_names
from ancinet.sources.files.selection import CSINET_KEY, Selection
from ancinet.sources.files.suggestions import advice_on_axes, advice_on_reversal

MOST_LIKELY_PORTS = 256  # a longer last axis is more likely to be samples or subcarriers


def is_csinet(selection: Selection, axes: str | None) -> bool:
    variable = selection.variable
    is_flat = not variable.is_complex and len(variable.shape) == 2
    return axes == "csinet" or (selection.key == CSINET_KEY and is_flat)


def layout_of(selection: Selection, stated: str | None, precoders: bool) -> Layout:
    """From the `stated` axes, or those that the file remembers, or ours."""
    variable = selection.variable
    kind = selection.container.kind
    axes = stated or selection.container.notes.get("axes") or _assumed_axes(selection, precoders)
    names = split_names(axes)
    if variable.is_list:
        names = _with_list_axis(names, variable.shape[1:])
    if kind in MATLAB_KINDS:
        # MATLAB drops trailing axes of length 1.
        while len(names) > len(variable.shape) and names[-1] in REPEATABLE_AXES:
            names.pop()
    try:
        layout = Layout.parse(",".join(names), variable.shape, variable.is_complex)
    except AncinetError as error:
        sizes_backwards = dict(zip(names, reversed(variable.shape), strict=False))
        if kind == "h5" and not variable.is_complex and sizes_backwards.get("part") == 2:
            raise AncinetError(f"its two parts are not where 'part' is. {advice_on_reversal(names)}") from error
        raise
    if variable.joined_axis is not None and layout.names[variable.joined_axis] not in ("sample", "time"):
        raise AncinetError(f"its files differ in the length of the {layout.names[variable.joined_axis]} axis")
    return layout


def _with_list_axis(names: list[str], item_shape: tuple[int, ...]) -> list[str]:
    """The axis of cells or files comes first. It is `sample`, unless `names` has one to spare for it."""
    if len(names) > sum(size > 1 for size in item_shape):
        for name in ("sample", "time"):
            if name in names:
                position = names.index(name)
                return [name, *names[:position], *names[position + 1 :]]
    return ["sample", *names]


def _assumed_axes(selection: Selection, precoders: bool) -> str:
    """Our own axes, for a complex array from Python that has their shape."""
    variable = selection.variable
    kind = selection.container.kind
    shape = variable.shape
    if selection.files and variable.is_list and len(shape) > 3:
        shape = shape[1:]  # each file holds many samples
    is_last_axis_long = kind != "memory" and len(shape) == 3 and shape[2] > max(MOST_LIKELY_PORTS, shape[0])
    if variable.is_complex and kind not in MATLAB_KINDS and not is_last_axis_long:
        if precoders and len(shape) in PRECODER_AXES_BY_COUNT:
            return PRECODER_AXES_BY_COUNT[len(shape)]
        if len(shape) == 3:
            return OWN_AXES
    raise AncinetError(f"it holds {variable.describe()}: {advice_on_axes(variable, kind in MATLAB_KINDS)}")
