"""Tools: find structure in one part of the counts, and test it on another."""

from countsplit.tl._agreement import agreement
from countsplit.tl._audit import audit
from countsplit.tl._cluster import cluster
from countsplit.tl._derive import derive
from countsplit.tl._diagnose import diagnose
from countsplit.tl._glm import glm
from countsplit.tl._lineages import lineages
from countsplit.tl._programs import programs
from countsplit.tl._pseudotime import pseudotime
from countsplit.tl._rank_genes_groups import rank_genes_groups
from countsplit.tl._rederive import rederive
from countsplit.tl._refine import refine
from countsplit.tl._select import select
from countsplit.tl._stability import stability

__all__ = [
    "agreement",
    "audit",
    "cluster",
    "derive",
    "diagnose",
    "glm",
    "lineages",
    "programs",
    "pseudotime",
    "rank_genes_groups",
    "rederive",
    "refine",
    "select",
    "stability",
]
