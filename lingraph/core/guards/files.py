"""Watches on the files that a function reads while it is traced."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from lingraph.core.guards.watches import Reading, Watch, file_stamp

_recording: ContextVar[list[Watch] | None] = ContextVar("files", default=None)


@contextmanager
def files_read(is_wanted: bool) -> Iterator[list[Watch]]:
    """Gives a list that gets a watch for each. An audit hook can't be removed, so it is added only if `is_wanted`."""
    if is_wanted:
        _listen()
    found: list[Watch] = []
    token = _recording.set(found)
    try:
        yield found
    finally:
        _recording.reset(token)


@functools.cache
def _listen() -> None:
    sys.addaudithook(_record)


def _record(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and (found := _recording.get()) is not None:
        path, _, flags = arguments
        is_read = not isinstance(path, int) and flags & os.O_ACCMODE == os.O_RDONLY
        if is_read and not os.fsdecode(path).endswith((".py", ".pyc")):  # imports and tracebacks read those
            found.append(Reading(path, file_stamp))
