"""Watches on the files and directories that a function reads while it is traced."""

import functools
import os
import stat
import sys
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any

#: Code that names one of these may raise one of the audit events below.
READERS = frozenset(
    {"open", "FileIO", "fromfile", "loadtxt", "listdir", "scandir", "connect", "Connection", "Popen", "system"}
)
#: The audit events that reach something which can't be watched, and what a refusal calls it.
CONNECTIONS = {"sqlite3.connect": "a database", "socket.connect": "a socket"}
CONNECTIONS |= dict.fromkeys(("subprocess.Popen", "os.system"), "another program")
EVENTS = frozenset({"open", "os.listdir", "os.scandir", *CONNECTIONS})

#: What gets those events of this thread.
listener: ContextVar[Callable[[str, tuple[Any, ...]], None] | None] = ContextVar("listener", default=None)


@functools.cache
def listen() -> None:
    """An audit hook can't be removed, so it is added only once code could need it."""
    sys.addaudithook(_pass_on)


def _pass_on(event: str, arguments: tuple[Any, ...]) -> None:
    if event in EVENTS and (receive := listener.get()) is not None:
        receive(event, arguments)


def stamp(path: Any) -> Hashable:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def file_type(path: Any) -> Hashable:
    try:
        return stat.S_IFMT(os.lstat(path).st_mode), stat.S_IFMT(os.stat(path).st_mode)
    except (OSError, ValueError):
        return None


def listing(path: Any) -> Hashable:
    try:
        return tuple(os.listdir(path))
    except (OSError, ValueError):
        return None


#: The functions of `os.path` and `pathlib` that ask about their first argument, which raises no audit event.
QUERIES: dict[str, Callable[[Any], Hashable]] = {
    **dict.fromkeys(("exists", "lexists", "isfile", "isdir", "islink", "is_file", "is_dir"), file_type),
    **dict.fromkeys(("getsize", "getmtime", "getctime", "stat"), stamp),
}
