"""Reads CSV files as spreadsheets and people save them.

Any common encoding, line end and separator is accepted, as are title rows above the header, blank rows, and
headers in another case or order. A value that could be read in two ways is refused with its line and column.
"""

import codecs
import csv
import io
import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

_SEPARATORS = ",;\t|"
_TITLE_ROWS = 30
_BLANKS = frozenset({"", "-", "n/a", "na", "#n/a", "nan", "null", "none"})
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}


class TableError(ValueError):
    """The file cannot be read; the message names the place and the cause."""


@dataclass(frozen=True, slots=True)
class Row:
    path: Path
    line: int
    cells: Mapping[str, str]
    separator: str

    def error(self, problem: str) -> TableError:
        return TableError(f"{self.path}, line {self.line}: {problem}")

    def text(self, column: str) -> str:
        """The cell, or "" if it is blank or the file has no such column."""
        cell = self.cells.get(column, "")
        return "" if cell.casefold() in _BLANKS else cell

    def number(self, column: str, default: float | None = None, *, whole: bool = False) -> float:
        cell = self.text(column)
        if not cell:
            if default is None:
                raise self.error(f"{column} is empty")
            return default
        readings = _readings(cell, self.separator)
        if whole:
            readings = {value for value in readings if value.is_integer()}
        if not readings:
            raise self.error(f"{column} is {cell!r}, which is not a {'whole ' * whole}number")
        if len(readings) > 1:
            choices = " or ".join(f"{value:g}" for value in sorted(readings))
            raise self.error(
                f"{column} is {cell!r}, which could be {choices}; save it without digit grouping"
            )
        return readings.pop()

    def integer(self, column: str, default: int | None = None) -> int:
        return int(self.number(column, default, whole=True))


def _readings(cell: str, separator: str) -> set[float]:
    """Every number that the cell could mean. A file separated by commas has decimal points."""
    digits = re.sub(r"(?<=\d)[\s'’](?=\d{3})", "", cell).replace("\N{MINUS SIGN}", "-")  # noqa: RUF001
    values = set()
    for point, grouped in _GROUPED.items():
        grouping = "," if point == "." else "."
        plain = digits.replace(grouping, "") if grouped.fullmatch(digits) else digits
        if grouping in plain or "_" in plain:
            continue
        try:
            value = float(plain.replace(point, "."))
        except ValueError:
            continue
        if math.isfinite(value):
            if separator == ",":
                return {value}
            values.add(value)
    return values


def read_text(path: Path) -> str:
    data = path.read_bytes()
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise TableError(f"{path} is a workbook or an archive; save it as CSV")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def column_name(header: str) -> str:
    return re.sub(r"[\s_-]+", "_", header.strip().casefold())


def read_table(path: Path, required: Collection[str]) -> list[Row]:
    """The rows under the first line that names every required column (lower case, words joined by "_")."""
    text = read_text(path).rstrip("\x1a")
    separator, header_line, columns = _find_header(path, text, required)
    if repeated := {name for name in columns if name and columns.count(name) > 1}:
        raise TableError(f"{path}, line {header_line}: the column {min(repeated)} appears twice")
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    rows = []
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            if reader.line_num <= header_line or not any(cells) or cells[0].startswith("#"):
                continue
            if list(map(column_name, cells)) == columns:  # files were joined
                continue
            row = Row(path, reader.line_num, dict(zip(columns, cells, strict=False)), separator)
            if any(cells[len(columns) :]):
                raise row.error(f"it has {len(cells)} cells, but the header has {len(columns)}")
            rows.append(row)
    except csv.Error as error:
        raise TableError(f"{path}, line {reader.line_num}: {error}") from None
    return rows


def _find_header(path: Path, text: str, required: Collection[str]) -> tuple[str, int, list[str]]:
    missing = list(required)
    for number, line in zip(range(1, _TITLE_ROWS), io.StringIO(text, newline=""), strict=False):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line[:65536]], delimiter=separator, skipinitialspace=True), [])
            columns = [column_name(cell) for cell in cells]
            absent = [name for name in required if name not in columns]
            if not absent:
                return separator, number, columns
            missing = min(missing, absent, key=len)
    raise TableError(
        f"{path} has no header with the columns {', '.join(required)}; missing: {', '.join(missing)}"
    )
