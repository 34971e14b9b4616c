"""Benchmark results, and their JSON and CSV files."""

from __future__ import annotations

import csv
import dataclasses
import io
import json
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, get_type_hints

from lingraph.core.files import check_format, write_atomically
from lingraph.core.text import aligned, duration
from lingraph.transforms.planner.machine import Machine, Processor
from lingraph.transforms.planner.profile import machine_from_json

FORMAT, KIND = 1, "lingraph benchmark results"
RATES = [field.name for field in dataclasses.fields(Processor)]
#: A spreadsheet takes text that starts with one of these for a formula.
FORMULA_STARTS = tuple("=+-@\t\r'")


class Measurement(NamedTuple):
    """The timing of one case of a benchmark."""

    operation: str
    dtype: str
    implementation: str
    batch: int
    m: int
    n: int
    seconds: float
    #: 0 where there is no prediction.
    predicted: float
    flops: float
    bytes: float
    #: The configuration that ran.
    runs_as: str


@dataclass(frozen=True, repr=False)
class Results:
    """A run of `bench`: the `machine` that it ran on, the `command` that made it, and its measurements in `rows`."""

    machine: Machine
    command: str
    rows: list[Measurement]

    def __repr__(self) -> str:
        cells = [[*Measurement._fields[:3], "runs as", "batch", "m", "n", "time", "predicted", "GFLOP/s", "GB/s"]]
        for x in self.rows:
            times = (duration(seconds) if seconds else "" for seconds in (x.seconds, x.predicted))
            rates = (f"{count / x.seconds / 1e9:.1f}" for count in (x.flops, x.bytes))
            cells.append([*x[:3], x.runs_as, *map(str, x[3:6]), *times, *rates])
        return "\n".join([self.machine.name, *aligned(cells, 4)])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the results to `path`, which must end in .json or .csv."""
        path = checked_destination(path, ".json", ".csv")
        write_atomically(path, self._as_json() if path.suffix.lower() == ".json" else self._as_csv())

    def _as_json(self) -> str:
        head = {"kind": KIND, "format": FORMAT, "machine": dataclasses.asdict(self.machine), "command": self.command}
        return json.dumps(head | {"rows": [row._asdict() for row in self.rows]}, indent=1, ensure_ascii=False)

    def _as_csv(self) -> str:
        """The results as CSV. Every line has the machine and the command, so that any choice of lines is valid."""
        common = {"format": FORMAT, "machine": self.machine.name, "threads": self.machine.threads}
        common |= dataclasses.asdict(self.machine.cpu) | {"command": self.command}
        writer = csv.writer(text := io.StringIO())
        writer.writerow([*Measurement._fields, *common])
        for row in self.rows:
            writer.writerow(
                f"'{x}" if isinstance(x, str) and x.startswith(FORMULA_STARTS) else x for x in (*row, *common.values())
            )
        return text.getvalue()

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Results:
        try:
            text = Path(path).expanduser().read_text("utf-8-sig")
            document = json.loads(text) if text.lstrip().startswith(("{", "[")) else _csv_as_document(text)
            check_format(document, KIND, FORMAT)
            rows = [_measurement(row, number) for number, row in enumerate(document["rows"], 1)]
            return cls(machine_from_json(document["machine"]), str(document["command"]), rows)
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError, csv.Error) as error:
            raise ValueError(
                f"can't read {path}: {f'it lacks {error}' if isinstance(error, KeyError) else error}"
            ) from None


def checked_destination(path: str | os.PathLike[str], *suffixes: str) -> Path:
    """`path` as a Path, or a ValueError if it has none of the suffixes or its folder is missing."""
    path = Path(path).expanduser()
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"can't write {path}: its name must end in {' or '.join(suffixes)}")
    if not path.parent.is_dir():
        raise ValueError(f"can't write {path}: there is no folder {path.parent}")
    return path


def _csv_as_document(text: str) -> dict[str, Any]:
    lines = [line for line in io.StringIO(text, newline="") if line.strip(" ,;\t\r\n")]
    separator = max(",;\t", key="".join(lines[:1]).count)
    header, *records = [[cell.strip() for cell in record] for record in csv.reader(lines, delimiter=separator)] or [[]]
    header = [name.lower() for name in header]
    columns = *Measurement._fields, "format", "machine", "threads", *RATES, "command"
    if missing := [name for name in columns if name not in header]:
        raise ValueError(f"its first line lacks the column {missing[0]}")
    for number, record in enumerate(records, 1):
        if len(record) < len(header) or any(record[len(header) :]):
            raise ValueError(f"row {number} has {len(record)} cells for {len(header)} columns")
    rows = [{name: cell.removeprefix("'") for name, cell in zip(header, record, strict=False)} for record in records]
    if len({(row["machine"], row["command"]) for row in rows}) != 1:
        raise ValueError("it must have the rows of exactly one run")
    first = rows[0]
    machine = {"name": first["machine"], "threads": _number(first, "threads", int, 1), "gpu": None, "is_measured": True}
    machine["cpu"] = {name: _number(first, name, float, 1) for name in RATES}
    return first | {"kind": KIND, "format": _number(first, "format", int, 1), "machine": machine, "rows": rows}


def _number(row: dict[str, Any], name: str, kind: type, position: int) -> Any:
    try:
        number = float(row[name])
    except (ValueError, TypeError):
        number = math.nan
    may_be_zero = name in ("predicted", "flops")
    if not (0 <= number < math.inf and kind(number) == number and (number or may_be_zero)):
        raise ValueError(
            f"{name} in row {position} is {row[name]!r}, which is no positive {'whole ' * (kind is int)}number"
        )
    return kind(number)


def _measurement(row: dict[str, Any], position: int) -> Measurement:
    kinds = get_type_hints(Measurement)
    cells = (str(row[name]) if kind is str else _number(row, name, kind, position) for name, kind in kinds.items())
    return Measurement._make(cells)
