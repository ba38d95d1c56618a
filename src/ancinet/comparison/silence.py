"""Hold back notices that a comparison gives in its own way, or that only a rehearsal would cause."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def silenced(*loggers: logging.Logger) -> Iterator[None]:
    """Drop what these loggers are told inside."""

    def drop(record: logging.LogRecord) -> bool:
        return False

    for logger in loggers:
        logger.addFilter(drop)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(drop)
