"""Plots, one for each result. All take `ax` and `title`, return the axes, and leave the object as it is."""

from countsplit.pl._agreement import agreement
from countsplit.pl._audit import audit
from countsplit.pl._cluster import cluster
from countsplit.pl._diagnose import diagnose
from countsplit.pl._double_dipping import double_dipping
from countsplit.pl._lineages import lineages
from countsplit.pl._overdispersion import overdispersion
from countsplit.pl._programs import programs
from countsplit.pl._pseudotime import pseudotime
from countsplit.pl._qq import qq
from countsplit.pl._rank_genes_groups import rank_genes_groups
from countsplit.pl._refine import refine
from countsplit.pl._select import select
from countsplit.pl._stability import stability
from countsplit.pl._volcano import volcano

__all__ = [
    "agreement",
    "audit",
    "cluster",
    "diagnose",
    "double_dipping",
    "lineages",
    "overdispersion",
    "programs",
    "pseudotime",
    "qq",
    "rank_genes_groups",
    "refine",
    "select",
    "stability",
    "volcano",
]
