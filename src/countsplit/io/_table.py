"""Read CSV and TSV tables a few rows at a time, so that they are never dense in memory."""

import csv
import gzip
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from countsplit._logging import logger, some_names
from countsplit.io import _limits
from countsplit.io._errors import InputError
from countsplit.io._strays import is_annotation

_UMI_TOOLS_HEADER = ["gene", "cell", "count"]
_BLOCK_VALUES = 2**22
_N_FIRST_LINES = 50
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)? *", re.ASCII)
_NAMES_HEADER = re.compile(
    r"(?i)|x|id|genes?|cells?|names?|index|features?|tracking.id|ncbi.*|entrez.*|unnamed: 0"
)


class _Line(NamedTuple):
    number: int
    text: str


def read_table(path: Path) -> AnnData:
    """Read a table with names in its first row and column, or the gene, cell, count list of umi_tools.

    Columns that annotate the rows go to `obs`.
    """
    if path.stat().st_size > _limits.MAX_TABLE_BYTES:
        raise InputError(f"it is over the limit of {_limits.MAX_TABLE_BYTES:,} bytes. Save it as .h5ad.")
    with _open(path) as file:
        header, separator, lines = _find_header(_lines(file))
        read = _read_long if header == _UMI_TOOLS_HEADER else _read_wide
        counts, obs, names = read(header, separator, lines)
    if np.abs(counts.data).max(initial=0) <= 2**24:
        counts = counts.astype(np.float32)
    return AnnData(counts, obs=obs, var=pd.DataFrame(index=names))


def read_texts(path: Path) -> pd.DataFrame:
    """Read a small table as text, with missing values where it is empty."""
    with _open(path) as file:
        header, separator, lines = _find_header(_lines(file))
        rows = [[field.strip() for field in _fields(line, separator)] for line in lines]
    table = pd.DataFrame(rows, dtype=object).reindex(columns=range(len(header))).set_axis(header, axis=1)
    return table.mask(table.isin(["", "NA"])).dropna(axis=1, how="all")


def _open(path: Path) -> TextIO:
    return (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig")


def _lines(file: TextIO) -> Iterator[_Line]:
    """Yield the lines that have any field, less the empty fields at their ends."""
    for number, text in enumerate(iter(lambda: file.readline(_limits.MAX_LINE_CHARACTERS + 1), ""), start=1):
        if len(text) > _limits.MAX_LINE_CHARACTERS:
            raise InputError(
                f"a line is over the limit of {_limits.MAX_LINE_CHARACTERS:,} characters. Save it as .h5ad."
            )
        if text := text.rstrip(",;\t \n"):
            yield _Line(number, text)


def _find_header(lines: Iterator[_Line]) -> tuple[list[str], str, Iterator[_Line]]:
    """Pass over titles and comments, which are narrower. Return the header, and what follows."""
    first = list(islice(lines, _N_FIRST_LINES))
    separator = max(
        "\t;, ", key=lambda sign: sum(line.text.count(sign) for line in first) / (1 + 9 * (sign == " "))
    )
    rows = [_fields(line, separator) for line in first]
    width = max((len(row) for row in rows if not row[0].startswith("#")), default=0)
    for place, row in enumerate(rows):
        if len(row) == width > 1 or (len(row) == width - 1 > 1 and not row[0].startswith("#")):
            if place + 1 == len(rows):
                raise InputError("it has a header but no counts or other rows. Export it again.")
            # R writes no field above the row names.
            header = [""] * (len(rows[place + 1]) == len(row) + 1 and row[0] != "") + row
            return [name.strip() for name in header], separator, chain(first[place + 1 :], lines)
    raise InputError("it has no columns. Separate them with commas, semicolons or tabs.")


def _fields(line: _Line, separator: str) -> list[str]:
    return next(csv.reader([line.text], delimiter=separator, skipinitialspace=True))


def _blocks(header: list[str], separator: str, lines: Iterator[_Line]) -> Iterator[list[_Line]]:
    """Yield some lines at a time, all as wide as the header."""
    while block := list(islice(lines, max(_BLOCK_VALUES // len(header), _N_FIRST_LINES))):
        for line in (line for line in block if line.text.count(separator) != len(header) - 1):
            if (width := len(_fields(line, separator))) != len(header):
                raise InputError(
                    f"line {line.number} has {width - 1} values, but the header names {len(header) - 1} "
                    "columns. Keep only header and counts, and write zeros as 0."
                )
        yield block


def _texts(block: list[_Line], separator: str, places: list[int]) -> np.ndarray:
    """Return a few columns. Most lines need not be cut any further than those."""
    plain = [separator != " " and '"' not in line.text for line in block]
    rows = (
        line.text.split(separator, places[-1] + 1) if is_plain else _fields(line, separator)
        for line, is_plain in zip(block, plain, strict=True)
    )
    return np.array([[row[place].strip() for place in places] for row in rows], object)


def _numbers(block: list[_Line], separator: str, places: list[int], header: list[str]) -> np.ndarray:
    """Return the values, or name the first that is no number."""
    options: dict[str, Any] = {"delimiter": separator.strip(" ") or None, "quotechar": '"', "comments": None}
    try:
        return np.loadtxt([line.text for line in block], usecols=places, ndmin=2, **options)
    except ValueError:
        rows = ((line.number, _fields(line, separator)) for line in block)
        wrong = ((n, row[p], header[p]) for n, row in rows for p in places if not _NUMBER.fullmatch(row[p]))
        number, field, column = next(wrong)
        raise InputError(
            f"line {number} has {field[:40]!r} in column {column[:40]!r}, which is not a plain number. Keep "
            "only names and counts, without separators in numbers, and write zeros as 0."
        ) from None


def _read_wide(
    header: list[str], separator: str, lines: Iterator[_Line]
) -> tuple[sparse.csr_matrix, pd.DataFrame, list[str]]:
    first = list(islice(lines, _N_FIRST_LINES))
    rows = [_fields(line, separator) for line in next(_blocks(header, separator, iter(first)))]
    beside = [0, *_annotation_columns(rows, header)]
    places = np.delete(np.arange(len(header)), beside).tolist()
    pieces, annotations, points = [], [], _Points(separator)
    for block in _blocks(header, separator, chain(first, lines)):
        pieces.append(sparse.csr_matrix(_numbers(block, separator, places, header)))
        annotations.append(_texts(block, separator, beside))
        points.look_at(block)
        sizes = sorted([sum(piece.shape[0] for piece in pieces), len(places)])
        _limits.check_size(sizes[1], sizes[0], sum(piece.nnz for piece in pieces))
    points.refuse_thousands()
    obs = _named_rows(pd.DataFrame(np.vstack(annotations), columns=[header[place] for place in beside]))
    names = [header[place] for place in places]
    _check_names(names, "column")
    _check_names(list(obs.index), "row")
    if len(beside) > 1:
        logger.warning(
            f"Set aside columns that are not counts: {some_names([header[p] for p in beside[1:]])}."
        )
    return sparse.vstack(pieces, format="csr"), obs, names


def _annotation_columns(rows: list[list[str]], header: list[str]) -> list[int]:
    """Find columns by name, and at either edge those that are mostly words, or alone in having fractions."""
    found = {place for place in range(1, len(header)) if is_annotation(header[place])}
    # Alone, "y" is a gene of flies.
    found |= {header.index("x"), header.index("y")} if {"x", "y"} <= set(header[1:]) else set()
    some = range(1, len(header), len(header) // 200 + 1)
    is_whole = np.mean([any(_is_fraction(row[place]) for row in rows) for place in some]) < 0.1

    def stands_out(field: str) -> bool:
        if _NUMBER.fullmatch(field):
            return bool(is_whole and _is_fraction(field))
        return field != "NA" and any(map(str.isalpha, field))

    for edge in (range(1, len(header)), range(len(header) - 1, 0, -1)):
        for place in edge:
            if place not in found and sum(stands_out(row[place]) for row in rows) <= max(len(rows) / 2, 1):
                break
            found.add(place)
    # With nothing left, it is the counts that cannot be read.
    return sorted(found) if len(found) < len(header) - 1 else []


def _is_fraction(field: str) -> bool:
    return _NUMBER.fullmatch(field) is not None and float(field) % 1 > 0


def _named_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Name the rows by the first column, or with the second if the first numbers rows or fields of view."""
    table = table.astype(str)
    first, rest = table.iloc[:, 0], table.iloc[:, 1:]
    title = str(table.columns[0])
    if first.str.isdigit().all() and not (_NAMES_HEADER.fullmatch(title) or is_annotation(title)):
        raise InputError(
            f"its first column, {title!r}, has numbers where the row names belong. Put the names first, or "
            "if these are the names, call the column 'id'."
        )
    if rest.shape[1] and first.str.isdigit().all():
        second = rest.iloc[:, 0].astype(str)
        if not first.is_unique:
            first = first + "_" + second
        elif (
            (first.astype(float).diff().dropna() == 1).all()
            and not second.str.isdigit().all()
            and second.nunique() > 0.9 * len(second)
        ):
            first, rest = second, rest.iloc[:, 1:]
    return rest.loc[:, ~rest.columns.duplicated()].apply(as_typed).set_axis(list(first))


def as_typed(column: pd.Series) -> pd.Series:
    """Turn text into numbers if all of it is, and none is a code such as 007."""
    numbers = pd.to_numeric(column.astype(object), errors="coerce")
    return (
        numbers
        if numbers.count() == column.count() and not column.astype(str).str.match(r"0\d").any()
        else column
    )


class _Points:
    """Tells 1.500 for fifteen hundred from decimals, of which some have other forms."""

    def __init__(self, separator: str) -> None:
        self._separator, self._example, self._has_other_forms = separator, "", False

    def look_at(self, block: list[_Line]) -> None:
        for line in block:
            if self._has_other_forms or "." not in line.text.partition(self._separator)[2]:
                continue
            for field in filter(re.compile(r"\d*\.\d+").fullmatch, _fields(line, self._separator)[1:]):
                self._has_other_forms |= not re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", field)
                self._example = self._example or f"line {line.number} has {field}"

    def refuse_thousands(self) -> None:
        if self._example and not self._has_other_forms:
            raise InputError(
                f"{self._example}, whose point seems to mark thousands. Save it with plain numbers."
            )


def _read_long(
    header: list[str], separator: str, lines: Iterator[_Line]
) -> tuple[sparse.csr_matrix, pd.DataFrame, list[str]]:
    pieces = [
        (_texts(block, separator, [0, 1]), _numbers(block, separator, [2], header))
        for block in _blocks(header, separator, lines)
    ]
    table, values = map(np.vstack, zip(*pieces, strict=True))
    (genes, gene_names), (cells, cell_names) = map(pd.factorize, table.T)
    _limits.check_size(len(cell_names), len(gene_names), len(table))
    counts = sparse.csr_matrix((values[:, 0], (cells, genes)))
    if counts.nnz < len(table):
        raise InputError("it lists a gene twice for the same cell. Give each sample's cells their own names.")
    return counts, pd.DataFrame(index=list(cell_names)), list(gene_names)


def _check_names(names: list[str], axis: str) -> None:
    # Names may be numbers, as Entrez identifiers are, but only counts repeat this much.
    if len(set(names)) <= 0.9 * len(names) and all(name.replace(".", "", 1).isdigit() for name in names):
        raise InputError(f"it has counts where the {axis} names belong. Add a name for each {axis}.")
    if "" in names:
        raise InputError(f"{axis} {names.index('') + 1} of its counts has no name. Name it or remove it.")
