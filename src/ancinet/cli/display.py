"""Results go to standard output, and progress to standard error."""

import codecs
import io
import sys
import time
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ancinet.codecs.suitability import Suitability
    from ancinet.evaluation.scores import Score
    from ancinet.evaluation.tables import Table

LOG_SECONDS = 10

SPELLED = "ancinet.spelled"  # the name of our handler of encoding errors
SPELLINGS = {"ρ": "rho", "β": "beta", "π": "pi", "−": "-", "–": "-", "±": "+/-", "×": "x", "≤": "<=", "·": "*"}


def _spell(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    symbol = error.object[error.start]
    plain = SPELLINGS.get(symbol) or unicodedata.normalize("NFKC", symbol)
    return plain.encode("ascii", "backslashreplace").decode(), error.start + 1


codecs.register_error(SPELLED, _spell)


def spell_missing_symbols() -> None:
    """Write "rho" for ρ, and so on, where the output's encoding lacks it, as that of a Windows pipe does."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=SPELLED)


def print_table(table: "Table", text_columns: int = 1) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table as RichTable
    from rich.text import Text

    console = Console(width=1000)  # a narrow terminal may wrap a row, but never cuts a number

    def text(cell: Any) -> Text:
        # Spelled before the columns are measured, so that they line up.
        return Text(str(cell).encode(console.encoding, SPELLED).decode(console.encoding))

    shown = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for index, name in enumerate(table.header):
        shown.add_column(text(name), justify="left" if index < text_columns else "right")
    for row in table.rows:
        shown.add_row(*map(text, row))
    console.print(shown)


def print_scores(scores: "Sequence[Score]") -> None:
    """Print what `evaluate` returned, as the table of `ancinet evaluate`."""
    from ancinet.evaluation.score_tables import readable_table

    print_table(readable_table(scores))


@contextmanager
def progress_bar(what: str) -> Iterator[Callable[..., None]]:
    """Yield `update(done, text)`: a bar on a terminal, and an occasional line in a log."""
    if not sys.stderr.isatty():
        due = time.monotonic() + LOG_SECONDS

        def log(done: float, text: str = "") -> None:
            nonlocal due
            if time.monotonic() >= due:
                due = time.monotonic() + LOG_SECONDS
                print(f"{what}: {done:.0%} {text}".strip(), file=sys.stderr, flush=True)

        yield log
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = TextColumn(what), BarColumn(), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=2) as bar:
        task = bar.add_task("", total=1)
        yield lambda done, text="": bar.update(task, completed=done, description=text)


def training_line(progress: Any, is_noisy_only: bool) -> str:
    minutes, seconds = divmod(round(progress.seconds_left), 60)
    score = f"validation {'loss' if is_noisy_only else 'NMSE'} {progress.validation_nmse_db:.2f} dB"
    if hasattr(progress, "validation_sgcs"):
        score = f"validation SGCS {progress.validation_sgcs:.3f}"
    return f"of the {progress.stage} stage, {score}, {minutes}:{seconds:02} left"


def suitability_line(suitability: "Suitability") -> str:
    where = f"on {suitability.reports} reports, the handset's own reconstruction"
    if suitability.is_of_precoders:
        return f"{where} has an SGCS of {1 - 10 ** (suitability.distance_db / 10):.3f} with its input"
    return f"{where} is {suitability.distance_db:.1f} dB from its input, with any noise that it removed"
