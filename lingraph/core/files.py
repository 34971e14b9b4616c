"""lingraph's own files, which have a kind and a format."""

import os
import tempfile
from pathlib import Path
from typing import Any


def write_atomically(path: Path, text: str) -> None:
    """Writes a file so that a reader sees either the old text or all of the new."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        with (draft := Path(folder, path.name)).open("w", encoding="utf-8", newline="") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


class LaterFormatError(ValueError):
    """A file was written in a newer format than this lingraph reads."""


def check_format(document: Any, kind: str, latest: int) -> None:
    """Raises ValueError unless a JSON document is of this `kind`, in a format up to `latest`."""
    if not isinstance(document, dict) or document.get("kind") != kind:
        raise ValueError(f"it is not of the kind {kind!r}")
    if document["format"] > latest:
        raise LaterFormatError(f"it has format {document['format']}, and this lingraph reads up to {latest}")
