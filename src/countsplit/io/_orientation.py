"""Whether the rows of a file are cells or genes, by their names and by their counts."""

import re
from collections.abc import Sequence

import numpy as np

from countsplit.io._errors import InputError

_BARCODE = re.compile(r"[ACGT]{12}")
_GENE_ID = re.compile(r"ENS[A-Z]*G\d{11}|FBgn\d{7}|WBGene\d{8}|AT[1-5]G\d{5}")
_UBIQUITOUS_GENES = {"ACTB", "B2M", "EEF1A1", "GAPDH", "MALAT1", "RPL13", "TMSB4X"}
# In ten real data sets, the log totals of genes have an interquartile range of 1.1 to 5.4, which is at least
# 1.25 times that of the cells.
_GENE_LIKE, _WIDER, _CLEARLY_WIDER = 0.8, 1.2, 1.5
_FEWEST_TO_JUDGE = 20

ASK = "Pass genes_in_rows=True if each row is a gene, or genes_in_rows=False if it is a cell."


def rows_are_genes(rows: Sequence[str], columns: Sequence[str]) -> bool | None:
    """Judge by the names, or return None if they do not say."""

    def gene_likeness(names: Sequence[str]) -> int:
        first = list(names[:1000])
        ids, barcodes = (sum(map(bool, map(p.search, first))) > len(first) / 2 for p in (_GENE_ID, _BARCODE))
        return int(ids or len(_UBIQUITOUS_GENES.intersection(map(str.upper, names))) > 3) - barcodes

    difference = gene_likeness(rows) - gene_likeness(columns)
    return difference > 0 if difference else None


def require_cells_in_rows(by_row: np.ndarray, by_column: np.ndarray, *, is_table: bool) -> None:
    """Ask, if the totals of the rows spread as those of genes do.

    A table may lie either way, and must clearly have cells in rows. Other formats must clearly not.
    """
    logs = [np.log(totals[totals > 0]) for totals in (by_row, by_column)]
    if min(map(len, logs)) < _FEWEST_TO_JUDGE:
        return
    rows, columns = (np.ptp(np.quantile(own, [0.25, 0.75])) for own in logs)
    if rows > _GENE_LIKE and rows > columns * (1 / _CLEARLY_WIDER if is_table else _WIDER):
        verdict = (
            "its rows look like genes"
            if rows > _CLEARLY_WIDER * columns
            else "it is unclear which way round it is"
        )
        raise InputError(f"by its counts, {verdict}. {ASK}")
