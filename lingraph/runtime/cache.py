"""The per-user store of built files.

An entry is a folder named by a hash of all that went into it. It counts only once its manifest is
written, which comes last. A lock on the folder is shared by its users and exclusive to whoever
builds or removes it, and the system releases it if that process dies.
"""

from __future__ import annotations

import atexit
import errno
import fcntl
import functools
import hashlib
import json
import os
import shutil
import stat
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from lingraph.core.errors import BuildError

MANIFEST = "manifest.json"
DEFAULT_LIMIT = 2**30
#: The seconds after which a build is announced.
PATIENCE = 2
# Larger files are hashed again only if they were touched.
ALWAYS_HASHED_BYTES = 2**23

_full: set[Path] = set()
_temporary: set[Path] = set()


def digest(*parts: str) -> str:
    """A hash of the parts, for the name of a cache entry."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


@contextmanager
def entry(key: str, build: Callable[[Path], None], what: str = "") -> Iterator[Path]:
    """The folder for `key`, kept while in use. If it is missing or damaged, `build` fills an empty one.

    A terminal is told `what` is being built, if that takes long.
    """
    built = False
    while True:
        folder = root() / key
        with _avoiding_a_full_disk(folder.parent):
            folder.mkdir(0o700, exist_ok=True)
        with _locked(folder, fcntl.LOCK_SH) as held:
            if held and _is_whole(folder):
                os.utime(folder)
                if built:
                    trim(folder.parent, limit())
                yield folder
                return
        # Waiting for an exclusive lock could outlast the build, if others start using the entry.
        with _locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB) as held, _avoiding_a_full_disk(folder.parent):
            if held and not _is_whole(folder):
                with _announced(what or key):
                    _fill(folder, build)
                built = True


@contextmanager
def _announced(what: str) -> Iterator[None]:
    timer = threading.Timer(PATIENCE, lambda: sys.stderr.write(f"lingraph: building {what}. It will be cached.\n"))
    if sys.stderr and sys.stderr.isatty():
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


@contextmanager
def _avoiding_a_full_disk(cache: Path) -> Iterator[None]:
    """Handles a full disk in this cache folder, after which `root` gives another one."""
    try:
        yield
    except (OSError, BuildError) as error:
        if not any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT)):
            raise
        if cache in _temporary:
            raise BuildError(f"there is no room to build in {cache}; free some, or set LINGRAPH_CACHE_DIR") from None
        _full.add(cache)


def root() -> Path:
    """The folder of the builds, under LINGRAPH_CACHE_DIR or the user's cache folder. It is created if it is missing."""
    chosen = os.environ.get("LINGRAPH_CACHE_DIR") or platformdirs.user_cache_dir("lingraph")
    folder = Path(os.path.realpath(Path(chosen).expanduser() / "builds"))
    try:
        folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        folder.mkdir(0o700, exist_ok=True)
        if not _is_private(folder):
            raise PermissionError("other users can write to it, or replace it")
        if not os.access(folder, os.W_OK):
            raise PermissionError("it is read-only")
        if folder in _full:
            raise OSError("its disk is full")
    except OSError as error:
        return _temporary_root(f"can't use the cache {folder} ({error})", os.getpid())
    return folder


def _is_private(folder: Path) -> bool:
    own, *above = (path.stat() for path in (folder, *folder.parents))
    # Above it, a sticky folder such as /tmp is safe, and so is the user's own group.
    is_open = (
        x.st_mode & (0o022 if x.st_gid != os.getgid() else 0o002) and not x.st_mode & stat.S_ISVTX for x in above
    )
    return (
        own.st_uid == os.getuid()
        and not own.st_mode & 0o022
        and above[0].st_uid in (0, own.st_uid)
        and not any(is_open)
    )


@functools.cache
def _temporary_root(reason: str, process: int) -> Path:
    warnings.warn(f"lingraph {reason}, so builds won't outlive this process. Set LINGRAPH_CACHE_DIR.", stacklevel=2)
    folder = tempfile.mkdtemp(prefix="lingraph-")

    @atexit.register
    def remove() -> None:
        if os.getpid() == process:  # and not in a forked child
            shutil.rmtree(folder, ignore_errors=True)

    _temporary.add(Path(folder))
    return Path(folder)


@contextmanager
def _locked(folder: Path, mode: int) -> Iterator[bool]:
    """Gives False if the folder is busy, or was removed while waiting for it."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except FileNotFoundError:
        yield False
        return
    try:
        held = False
        with suppress(BlockingIOError, FileNotFoundError):
            fcntl.flock(descriptor, mode)
            held = os.path.samestat(os.fstat(descriptor), folder.stat())
        yield held
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough if a forked child shares it
        os.close(descriptor)


def _hash(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _fill(folder: Path, build: Callable[[Path], None]) -> None:
    for old in folder.iterdir():
        shutil.rmtree(old, ignore_errors=True) if old.is_dir() else old.unlink()
    # The compiler of a killed process may still be writing, so each attempt has a folder of its own.
    with tempfile.TemporaryDirectory(dir=folder) as work:
        build(Path(work))
        files = [file.rename(folder / file.name) for file in list(Path(work).iterdir()) if file.is_file()]
        manifest = {file.name: [file.stat().st_size, file.stat().st_mtime_ns, _hash(file)] for file in files}
        Path(work, MANIFEST).write_text(json.dumps([manifest, digest(*manifest)]))
        Path(work, MANIFEST).rename(folder / MANIFEST)


def _is_whole(folder: Path) -> bool:
    try:
        manifest, names = json.loads((folder / MANIFEST).read_text())
        for name, (size, modified, expected) in manifest.items():
            status = (folder / name).stat()
            untouched = size > ALWAYS_HASHED_BYTES and status.st_mtime_ns == modified
            if status.st_size != size or not (untouched or _hash(folder / name) == expected):
                return False
        return bool(names == digest(*manifest))
    except (OSError, ValueError, TypeError, AttributeError):
        return False


def limit() -> int:
    """The most bytes that the cache may hold: LINGRAPH_CACHE_BYTES, or the default."""
    text = os.environ.get("LINGRAPH_CACHE_BYTES") or str(DEFAULT_LIMIT)
    if not text.isdecimal():
        raise ValueError(f"LINGRAPH_CACHE_BYTES must be a whole number of bytes, not {text!r}")
    return int(text)


def entries(cache: Path) -> list[tuple[int, int, str]]:
    """The cache's entries, each as its time of last use, its bytes and its path."""
    found = []
    for folder in os.scandir(cache):
        with suppress(OSError):  # another process removed it
            found.append(
                (folder.stat().st_mtime_ns, sum(file.stat().st_size for file in os.scandir(folder)), folder.path)
            )
    return found


def trim(cache: Path, most_bytes: int) -> None:
    """Removes the entries that were used longest ago, until the rest are within the limit."""
    found = entries(cache)
    excess = sum(size for _, size, _ in found) - most_bytes
    for _, size, path in sorted(found):
        if excess <= 0:
            return
        with _locked(Path(path), fcntl.LOCK_EX | fcntl.LOCK_NB) as held:
            if held:
                shutil.rmtree(path, ignore_errors=True)
                excess -= size
