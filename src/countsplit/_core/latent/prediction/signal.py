"""The directions in which some cells vary by more than independent noise in each gene would.

They are found without the labels. A label that saw a gene's noise can then only choose among a few real axes,
and in pure noise has none to choose from.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import chdtrc, ndtri

from countsplit._blocks import Block
from countsplit._core.arithmetic import membership, ratio
from countsplit._core.latent.components import NOISE_FLOOR
from countsplit._kernels.embedding import project, project_back

# Anything is predicted only from components with which it is associated at this level. Random labels would
# otherwise be cut ever finer along real axes.
_LEVEL = 1e-3
_N_STEPS = 5
_CLEAR_LOADING = 6.0


class Cells(NamedTuple):
    """Log-normalised counts, with each cell's batch."""

    features: sparse.csr_matrix
    batches: np.ndarray
    n_batches: int

    def take(self, rows: np.ndarray) -> "Cells":
        """Keep the rows of a mask."""
        return self if rows.all() else Cells(self.features[rows], self.batches[rows], self.n_batches)

    def nuisance(self) -> sparse.csr_matrix:
        """Return a column for each batch. Depth is not one, since types differ in it."""
        return membership(self.batches, self.n_batches).T.tocsr()

    def scores(self, directions: np.ndarray) -> np.ndarray:
        """Project the cells."""
        return project(*Block.of(self.features).arrays, directions)


def regress(design: sparse.csr_matrix, values: np.ndarray | sparse.csr_matrix) -> np.ndarray:
    """Return least-squares coefficients; the smallest, if columns are empty or confounded."""
    products = design.T @ values
    products = products.toarray() if sparse.issparse(products) else products
    return _inverse_gram(design) @ products


def _inverse_gram(design: sparse.csr_matrix) -> np.ndarray:
    return np.linalg.pinv((design.T @ design).toarray(), 1e-11, hermitian=True)


def signal_directions(cells: Cells, most: int, rng: np.random.Generator) -> np.ndarray:
    """Return genes by up to `most` principal directions above the noise, within batches."""
    from scipy.linalg import qr

    block, (n_cells, n_genes) = Block.of(cells.features), cells.features.shape
    squares = block._replace(data=block.data**2)

    def column_sums(values: Block, weights: np.ndarray) -> np.ndarray:
        return project_back(*values.arrays, np.ascontiguousarray(weights, np.float32), n_genes)

    def row_sums(values: Block, weights: np.ndarray) -> np.ndarray:
        return project(*values.arrays, np.ascontiguousarray(weights, np.float32))

    even = np.full((n_cells, 1), 1 / n_cells)
    means = column_sums(block, even)
    precisions = 1 / (np.maximum(column_sums(squares, even) - means**2, 0) + NOISE_FLOOR)
    # Cells are brought to one length, or the noisiest would make components of their own.
    lengths = (
        row_sums(squares, precisions) - 2 * row_sums(block, precisions * means) + means.T**2 @ precisions
    )
    weights = 1 / np.sqrt(np.maximum(lengths / max(np.median(lengths), 1e-9), 0.25))
    design = cells.nuisance().multiply(weights).tocsr()
    inverse = _inverse_gram(design)
    n_free = n_cells - round(np.sum(inverse * (design.T @ design).toarray()))
    if n_free < 2:
        return np.zeros((n_genes, 0), np.float32)
    explained = (design.multiply(weights).T.tocsr().astype(np.float32) @ cells.features).toarray()
    variances = column_sums(squares, weights**2)[:, 0] - (explained * (inverse @ explained)).sum(axis=0)
    variances = np.maximum(variances, 0) / n_free
    scales = (variances[:, None] + NOISE_FLOOR) ** -0.5

    def covariance_times(directions: np.ndarray) -> np.ndarray:
        scores = weights * row_sums(block, directions * scales)
        scores -= design @ (inverse @ (design.T @ scores))
        return column_sums(block, weights * scores) * scales / n_free

    loadings = rng.standard_normal((n_genes, min(most, n_genes)))
    for _ in range(_N_STEPS):
        basis = qr(loadings, mode="economic", check_finite=False)[0]
        loadings = covariance_times(basis)
    values, rotation = np.linalg.eigh(basis.T @ loadings)
    noise = variances * scales[:, 0] ** 2
    real = values > noise_edge(noise, n_free)
    loadings = loadings @ rotation[:, real] / np.sqrt(values[real])
    kept = fade_noisy_genes(n_free * (loadings**2).sum(axis=1) / np.maximum(noise, 1e-9), int(real.sum()))
    return np.ascontiguousarray(loadings * kept[:, None] / np.sqrt(values[real]) * scales, np.float32)


def fade_noisy_genes(chi_squares: np.ndarray, n_components: int) -> np.ndarray:
    """Return each gene's weight, which is a half where its loadings stand `_CLEAR_LOADING` errors out.

    Most genes mark no type. Their loadings are noise, which blurs a weak component.
    """
    return ratio(
        chi_squares**2, chi_squares**2 + (n_components + _CLEAR_LOADING * np.sqrt(2 * n_components)) ** 2
    )


def noise_edge(variances: np.ndarray, n_cells: int) -> float:
    """Return the largest eigenvalue that independent genes with these variances give, with a margin.

    This is the edge of Marchenko and Pastur's law for unequal variances, plus two of its Tracy-Widom scales.
    """
    if not variances.any():
        return np.inf
    inverse = np.linspace(0.02, 0.98, 49)[:, None] / variances.max()
    edge = np.min(1 / inverse[:, 0] + (variances / (1 - variances * inverse)).sum(axis=1) / n_cells)
    roots = np.sqrt([n_cells, variances.sum() ** 2 / (variances**2).sum()])
    return float(edge * (1 + 2 * (1 / roots).sum() ** (1 / 3) / roots.sum()))


def is_associated(scores: np.ndarray, columns: sparse.csr_matrix, nuisance: sparse.csr_matrix) -> bool:
    """Test Pillai's trace. Normal scores keep one outlier in a small group from deciding."""
    if not scores.size:
        return False
    ranks = ndtri((scores.argsort(axis=0).argsort(axis=0) + 0.5) / len(scores))
    ranks -= nuisance @ regress(nuisance, ranks)
    both = sparse.hstack([columns, nuisance], "csr")
    fitted = both @ regress(both, ranks)
    rank, n_nuisance = (np.linalg.matrix_rank((m.T @ m).toarray(), hermitian=True) for m in (both, nuisance))
    trace = np.trace(np.linalg.pinv(ranks.T @ ranks) @ fitted.T @ fitted)
    df = (rank - n_nuisance) * scores.shape[1]
    return bool(df and chdtrc(df, (len(scores) - n_nuisance) * trace) < _LEVEL)
