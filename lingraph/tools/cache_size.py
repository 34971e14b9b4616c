"""`lingraph.tools.cache`."""

from pathlib import Path
from typing import NamedTuple

from lingraph.runtime import cache as builds


class Cache(NamedTuple):
    """The folder of the build cache, its number of entries, its size and its limit in bytes."""

    folder: Path
    entries: int
    bytes: int
    limit: int

    def __str__(self) -> str:
        return (
            f"{self.entries} builds, {self.bytes / 1e6:.0f} MB of at most {self.limit / 1e6:.0f} MB, in {self.folder}"
        )


def cache(clear: bool = False) -> Cache:
    """What is in the cache. `clear` first removes all that no process is building or loading."""
    if clear:
        builds.trim(builds.root(), 0)
    entries = builds.entries(builds.root())
    return Cache(builds.root(), len(entries), sum(size for _, size, _ in entries), builds.limit())
