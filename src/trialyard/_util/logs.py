"""Writes logs that neither flood a terminal nor let users' text control it."""

import json
import logging
import math
import os
import re
import time

from trialyard.errors import InputError

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Returns the text with its control characters written as escapes. Tabs and newlines stay as they are.

    Half of a surrogate pair, which JSON can hold and UTF-8 cannot, is escaped too.
    """
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text).encode(errors="backslashreplace").decode()


class _Formatter(logging.Formatter):
    """Formats a log record for a terminal. Only a warning or worse is prefixed with its level."""

    def format(self, record: logging.LogRecord) -> str:
        level = "" if record.levelno <= logging.INFO else f"{record.levelname.lower()}: "
        return printable(level + super().format(record))


class JsonFormatter(logging.Formatter):
    """Formats a log record as one line of JSON."""

    def format(self, record: logging.LogRecord) -> str:
        return json.dumps(self.fields(record))

    def fields(self, record: logging.LogRecord) -> dict[str, object]:
        """Returns the keys and values of a record's line. A subclass may give others."""
        return {
            "time": record.created,
            "level": record.levelname.lower(),
            "trial": getattr(record, "trial", None),
            "message": super().format(record),
        }


def show_logs(level: int = logging.INFO, file: str | None = None, as_json: JsonFormatter | None = None) -> None:
    """Writes Trialyard's logs to a file or standard error, unless the program has set logging up itself."""
    logger = logging.getLogger("trialyard")
    if not logger.hasHandlers():
        try:
            handler = logging.FileHandler(file, encoding="utf-8") if file else logging.StreamHandler()
        except OSError as error:
            raise InputError(f"cannot write the log file {file}: {error.strerror}") from None
        is_json = os.environ.get("TRIALYARD_LOG_FORMAT") == "json"
        json_formatter = as_json or JsonFormatter()
        handler.setFormatter(json_formatter if is_json else _Formatter())
        logger.addHandler(handler)
        logger.setLevel(level)


class Throttle:
    """Logs at most `burst` lines in five seconds, and says how many it left out."""

    def __init__(self, logger: logging.Logger, level: int, burst: int = 10) -> None:
        self._logger = logger
        self._level = level
        # JSON is read by programs, which want every line.
        self._burst = math.inf if os.environ.get("TRIALYARD_LOG_FORMAT") == "json" else burst
        self._window_end = 0.0
        self._count = 0

    def __call__(
        self, message: str, *arguments: object, error: BaseException | None = None, trial: str | None = None
    ) -> None:
        if not self._logger.isEnabledFor(self._level):
            return
        now = time.monotonic()
        if now > self._window_end:
            if self._count > self._burst:
                self._logger.log(self._level, "(%d lines like the ones above were left out)", self._count - self._burst)
            self._window_end = now + 5
            self._count = 0
        self._count += 1
        if self._count <= self._burst:
            self._logger.log(self._level, message, *arguments, exc_info=error, extra={"trial": trial})
