"""`lingraph.load`: DaCe's loader, behind checks on what a file can make it do."""

import gzip
import json
import os
import warnings
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import dace
from packaging.version import InvalidVersion, Version

from lingraph.core.errors import LoadError
from lingraph.core.operation import FORMAT

LARGEST_FILE = 256 * 2**20
DEEPEST_NESTING = 200
OWN_PACKAGES = ("dace.libraries", "dace.transformation", "dace.sdfg", "lingraph.library_nodes")
# DaCe reads the expressions of older files with `eval`.
OLDEST_DACE = Version("2.0.0a4")


def load(path: str | os.PathLike[str], trusted_modules: Iterable[str] = ()) -> dace.SDFG:
    """The graph saved in the `.sdfg` or `.sdfgz` file at `path`. It raises LoadError unless all of it can be read.

    The file may name classes only from DaCe, lingraph and `trusted_modules`. Its tasklets are still code, so trust a
    graph as you would a program.
    """
    packages = (*OWN_PACKAGES, *([trusted_modules] if isinstance(trusted_modules, str) else trusted_modules))
    try:
        document = _read(Path(path).expanduser())
        for item in _objects(document):
            _check_version(item, required=item is document)
            _check_class(item, packages)
            _check_format(item)
        return _deserialise(document)
    except LoadError as error:
        raise LoadError(f"can't load {path}: {error}") from error.__cause__


def _read(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        try:
            content = stream.read(LARGEST_FILE + 1)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise LoadError(f"it is damaged or cut short ({error})") from None
    if len(content) > LARGEST_FILE:
        raise LoadError(f"it holds more than {LARGEST_FILE >> 20} MB")
    if content.startswith(b"\x80"):
        raise LoadError("it is a pickle, which could run any code; save the graph as JSON")
    try:
        document = json.loads(content)
    except RecursionError:
        raise LoadError("it is nested too deeply") from None
    except ValueError as error:
        raise LoadError(f"it is not JSON, or is cut short ({error})") from None
    if not isinstance(document, dict) or document.get("type") != "SDFG":
        raise LoadError("it is JSON, but not an SDFG")
    return document


def _objects(document: Any) -> Iterator[dict[str, Any]]:
    pending = [(document, 0)]
    while pending:
        item, depth = pending.pop()
        if depth > DEEPEST_NESTING:
            raise LoadError("it is nested too deeply")
        if isinstance(item, dict):
            yield item
        pending += [
            (part, depth + 1)
            for part in (item.values() if isinstance(item, dict) else item)
            if isinstance(part, dict | list)
        ]


def _check_version(item: dict[str, Any], required: bool) -> None:
    if not required and not (item.get("type") == "SDFG" and "dace_version" in item):
        return
    try:
        version = Version(str(item.get("dace_version")))
    except InvalidVersion:
        raise LoadError("it doesn't say which version of DaCe saved it") from None
    if version < OLDEST_DACE:
        raise LoadError(f"DaCe {version} saved it; if you trust it, open it with dace.SDFG.from_file and save it again")


def _check_class(item: dict[str, Any], packages: tuple[str, ...]) -> None:
    name = item.get("classpath")
    if name is None or not isinstance(item.get("type"), str):  # an array may be called "classpath"
        return
    if (
        not isinstance(name, str)
        or "__" in name.partition(".")[2]
        or not name.startswith(tuple(f"{package}." for package in packages))
    ):
        raise LoadError(f"it would import {name!r}; if you trust that module, name it in trusted_modules")


def _check_format(item: dict[str, Any]) -> None:
    attributes = item.get("attributes")
    if str(item.get("classpath")).startswith("lingraph.") and isinstance(attributes, dict):
        version = attributes.get("version")
        if not isinstance(version, int) or version > FORMAT:
            raise LoadError(f"a node has format {version}, and this lingraph reads up to {FORMAT}; upgrade it")


def _deserialise(document: dict[str, Any]) -> dace.SDFG:
    # Where DaCe can't read a part, it warns and goes on without it.
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Failed to|Could not find class|Unused properties")
            return dace.SDFG.from_json(document)
    except Exception as error:
        raise LoadError(f"a part of it can't be read ({type(error).__name__}: {error})") from error
