"""What stands among the genes or the cells of a file, and is neither."""

import re

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from countsplit._logging import logger, some_names
from countsplit.io._errors import InputError

# Matched whole, in lower case and without punctuation.
_ANNOTATION = re.compile(
    r"chr(om(osome)?)?|seqnames|strand|start|end|(gene|exon|transcript)?(length|width)|(gene|transcript)(start|end)"
    r"|gene(id|name|symbol|biotype|type)|entrez(gene)?(id)?|(grand|row|col)?(totals?|sums?)"
    r"|(log1p)?(total|n|num)(counts?|umis?|reads?|genes?|features?)(bycounts|rna|mt|ribo|detected)?"
    r"|(pct|percent)(counts)?(mt|mito|ribo)|lib(rary)?size|sizefactor"
    r"|(seurat)?cluster(s|id)?|leiden|louvain|cell(id|index|type|barcode)|barcode|fov|origident"
    r"|(cell|nucleus)?(area|volume)|(center|centroid|min|max|spatial|coord)[xyz]|[xyz](centroid|location|coord)"
    r"|(batch|sample|donor|patient|plate|condition|replicate|timepoint|group|label)(id)?"
)
_NOT_GENES = {
    "summary rows": r"^_{0,2}(no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique)$"
    r"|^N_(unmapped|multimapping|noFeature|ambiguous)$|^Unassigned_\w+$",
    "control probes": r"^((?i:blank)[-_.]?\d+|NegControl|NegPrb|Negative\d|SystemControl|FalseCode"
    r"|(Unassigned|Deprecated)Codeword|Intergenic_Region)",
    "spike-ins": r"^ERCC[-_.]\d{5}",
    "antibodies": r"pAbO$|TotalSeq|^(ADT|CITE|HTO)[-_]|[-_.]ADT$",
}
_KIND_COLUMNS = ("feature_types", "feature_type")
# CELLxGENE's feature_type holds biotypes, and none of these.
_GENE_KINDS = ("Gene Expression", "GEX", "mRNA")
# Among fewer, one could well hold half of the counts.
_FEWEST_TO_JUDGE = 20


def is_annotation(name: str) -> bool:
    """Tell the usual names of columns that describe a gene or a cell."""
    return _ANNOTATION.fullmatch(re.sub(r"[\W_]", "", name.lower())) is not None


def without_table_strays(adata: AnnData) -> AnnData:
    """Leave out a table's rows and columns of totals, and of numbers that only annotate the others."""
    # CosMx gives the transcripts outside any cell the number 0.
    if "cell_ID" in adata.obs and (outside := adata.obs["cell_ID"] == 0).any() and outside.mean() < 0.5:
        logger.warning(f"Left out {outside.sum():,} rows with cell_ID 0, which are no cells.")
        adata = adata[~outside].copy()
    for axis, kind in enumerate(("row", "column")):
        names = (adata.obs_names, adata.var_names)[axis]
        lines = sparse.csr_matrix(adata.X.T if axis else adata.X)
        stray = np.array([is_annotation(name) for name in names], bool)
        if min(lines.shape) >= _FEWEST_TO_JUDGE:
            stray |= _not_counts(lines, stray)
        if stray.any():
            logger.warning(f"Left out {kind}s of totals or annotations: {some_names(names[stray])}.")
            adata = (adata[:, ~stray] if axis else adata[~stray]).copy()
    return adata


def _not_counts(lines: sparse.csr_matrix, known: np.ndarray) -> np.ndarray:
    """Mark a line that holds at least all the others, and at either edge those too even for counts."""
    stray, totals = known.copy(), np.ravel(lines.sum(axis=1, dtype=float))
    for edge in (range(len(stray)), range(len(stray) - 1, -1, -1)):
        for place in edge:
            values = lines[place].toarray().ravel().astype(float)
            is_running = bool((np.diff(values) == 1).mean() > 0.9)
            # Counts vary at least as much as their mean. Their logarithms do not, and are no whole numbers.
            is_even = values.mean() >= 1 and values.var() < 0.4 * values.mean() and not (values % 1).any()
            if not (stray[place] or is_running or is_even):
                break
            stray[place] = True
    if stray.mean() > 0.2:
        stray = known.copy()
    largest = np.where(stray, -np.inf, totals).argmax()
    stray[largest] = totals[largest] > 0 and np.all(
        2 * lines[largest].toarray() >= ~stray * 1.0 @ lines * 0.999
    )
    return stray


def without_other_features(adata: AnnData) -> AnnData:
    """Keep the genes, by the kinds that a file declares and by the names that other features have."""
    kinds, names = pd.Series("", range(adata.n_vars), object), adata.var_names.tolist()
    for key in (key for key in _KIND_COLUMNS if key in adata.var):
        declared = adata.var[key].astype(object).fillna("").to_numpy()
        is_gene = np.isin(declared, _GENE_KINDS)
        if key == _KIND_COLUMNS[0] and not is_gene.any() and len(set(declared) - {""}) > 1:
            raise InputError(
                f"it mixes {some_names(sorted(set(declared)))}, and no genes. Save one kind alone."
            )
        is_biotype = key != _KIND_COLUMNS[0] and any(
            re.search("RNA$|pseudogene", kind) for kind in set(declared[~is_gene])
        )
        kinds = kinds.mask(~is_gene & is_gene.any() & (not is_biotype), declared)
    for kind, pattern in _NOT_GENES.items():
        named = np.array(list(map(bool, map(re.compile(pattern).search, names)))) & (kinds == "")
        # A file of spike-ins or antibodies alone is meant as it is.
        kinds = kinds.mask(named & (named.sum() < (kinds == "").sum() / 2), kind)
    for kind in kinds[kinds != ""].unique():
        logger.warning(
            f"Left out {(kinds == kind).sum():,} {kind}: {some_names(adata.var_names[kinds == kind], 3)}."
        )
    return adata[:, (kinds == "").to_numpy()].copy() if (kinds != "").any() else adata
