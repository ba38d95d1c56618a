"""The `ancinet` command. A user's mistake becomes one line and a non-zero exit."""

import atexit
import copy
import gc
import os
import signal
import sys
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, NoReturn

import typer

from ancinet.cli import coding, data, indices, predict, scoring, train
from ancinet.cli.display import spell_missing_symbols
from ancinet.core.errors import AncinetError

INTERRUPTED = 130  # the exit status that shells give to Ctrl-C

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


def _fail(message: str, status: int = 1) -> NoReturn:
    print("ancinet:", " ".join(message.split()), file=sys.stderr, flush=True)
    if status == INTERRUPTED:
        _leave_any_compiler()
    sys.exit(status)


def _leave_any_compiler() -> None:
    """End the process now if a kernel is still compiling: an orderly exit would unload LLVM from under it."""
    from ancinet.core.threads import has_background_work

    if has_background_work():
        sys.stdout.flush()
        os._exit(INTERRUPTED)


def _one_line_errors(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def run(**arguments: Any) -> None:
        try:
            command(**arguments)
        except AncinetError as error:
            _fail(str(error))
        except OSError as error:
            _fail(f"{error.filename or arguments.get('output') or 'cannot go on'}: {error.strerror or error}")
        except MemoryError:
            _fail("out of memory: .npy, HDF5 and MAT v7.3 files stream, and other containers do not")
        except KeyboardInterrupt as stop:
            _fail("stopped" + "".join(f"; {note}" for note in stop.args if note), INTERRUPTED)

    return run


@app.callback(invoke_without_command=True)
def _top(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False
) -> None:
    """CSI feedback for massive MIMO: denoise a channel estimate, compress it to a few bits, and recover it."""
    if version:
        from importlib import metadata

        print(metadata.version("ancinet"))
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


_COMMANDS: tuple[Callable[..., None], ...] = (
    *(scoring.demo, data.generate, data.corrupt, data.convert, data.inspect, train.train, scoring.evaluate),
    scoring.compare,
    predict.predict,
    *(coding.denoise, coding.encode, coding.decode, coding.export, scoring.reproduce, coding.models),
    indices.indices,
)
for _command in _COMMANDS:
    app.command()(_one_line_errors(_command))


def _narrowed(arguments: list[str]) -> typer.Typer:
    """`app` with only the command that is called, if one is: Typer prepares every option of all that it has."""
    called = [each for each in app.registered_commands if each.callback and each.callback.__name__ in arguments[:1]]
    narrowed = copy.copy(app)
    narrowed.registered_commands = called or app.registered_commands
    return narrowed


def main() -> None:
    spell_missing_symbols()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that scratch files are removed
    # PyTorch and Numba load a million lasting objects, and searching them for garbage takes a quarter of a short run.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        sys.exit(_narrowed(sys.argv[1:])(prog_name="ancinet", standalone_mode=False))
    except typer.TyperException as error:
        _fail(error.format_message(), 2)
