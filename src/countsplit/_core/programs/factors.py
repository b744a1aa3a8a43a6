"""Non-negative programs of a sample of cells, and any cell's usage of them.

Counts are only ever multiplied, by gene and by cell, so they stay sparse and programs add up as counts do.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from countsplit._blocks import Block, Rows, load, map_blocks
from countsplit._core.arithmetic import ratio
from countsplit._core.latent.components import NOISE_FLOOR, variable_genes
from countsplit._core.seeds import generator
from countsplit._core.size_factors import normalize
from countsplit._core.subsample import sample_cells

# On stimulated blood cells, usages then correlate by 0.995 with those of 1,000 sweeps; after 60, one by 0.73.
_N_SWEEPS = 120


@dataclass(frozen=True)
class Features:
    """The variable genes of one matrix, each in units of its standard deviation."""

    rows: Rows
    genes: np.ndarray
    deviations: np.ndarray
    batches: np.ndarray  # per cell
    shifts: np.ndarray  # batches by genes: the batch's mean over that of all cells
    sampled: np.ndarray
    seed: int

    @classmethod
    def of(cls, rows: Rows, n_top_genes: int, batches: np.ndarray | None, seed: int) -> "Features":
        """Choose the genes, and the cells to fit."""
        batches = np.zeros(rows.shape[0], np.int64) if batches is None else batches
        norm = normalize(rows, groups=batches)
        genes = variable_genes(norm, n_top_genes)
        means, exposures = norm.means[genes], np.bincount(batches, norm.sizes * norm.scales)
        deviations = np.sqrt(means * (1 + means * norm.dispersions[genes]) + NOISE_FLOOR)
        shifts = (norm.group_totals[:, genes] + 1) / (exposures[:, None] * means + 1)
        return cls(
            rows, genes, deviations, batches, shifts, sample_cells(len(batches), generator(seed, 11)), seed
        )

    @property
    def most_programs(self) -> int:
        """A bound that leaves every program some cells, and genes in any four panels."""
        return min(int(self.sampled.sum()), len(self.genes)) // 5

    def count_shares(self, loadings: np.ndarray) -> np.ndarray:
        """Return all genes by programs, as shares of each program's counts."""
        counts = np.zeros((self.rows.shape[1], len(loadings)))
        counts[self.genes] = (loadings * self.deviations).T
        return ratio(counts, counts.sum(axis=0))

    def scale(self, counts: sparse.csr_matrix, cells: np.ndarray | slice) -> sparse.csr_matrix:
        """Scale these cells' counts of the variable genes."""
        batches = np.repeat(self.batches[cells], np.diff(counts.indptr))
        scaled = counts.astype(np.float64)
        scaled.data = counts.data / (self.deviations[counts.indices] * self.shifts[batches, counts.indices])
        return scaled

    def sample(self, matrix: object = None) -> sparse.csr_matrix:
        """Load the sampled cells, of the whole matrix or of a fold of it."""
        rows = self.rows if matrix is None else replace(self.rows, matrix=matrix, repair=False)
        return self.scale(load(rows, self.sampled, self.genes), self.sampled)

    def usages(self, loadings: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return, for each set of programs, their shares of every cell; NaN if it has none of their genes."""

        def project(block: Block) -> list[np.ndarray]:
            scaled = self.scale(block.to_scipy()[:, self.genes], block.rows)
            return [_amounts(scaled, one) for one in loadings]

        amounts = map(np.vstack, zip(*map_blocks(project, self.rows, task="usages"), strict=True))
        return [one / np.where(one.any(axis=1), one.sum(axis=1), np.nan)[:, None] for one in amounts]


def cell_weights(scaled: sparse.csr_matrix) -> sparse.dia_matrix:
    """Bring cells to one length, or the deepest and the noisiest would get programs of their own."""
    return sparse.diags(ratio(np.ones(1), np.sqrt(scaled.power(2) @ np.ones(scaled.shape[1]))))


def factorise(scaled: sparse.csr_matrix, n_programs: int, seed: int) -> np.ndarray:
    """Return programs by genes. Each sums to 1, and the most used comes first."""
    amounts, loadings = least_squares(cell_weights(scaled) @ scaled, n_programs, _N_SWEEPS, seed)
    totals = loadings.sum(axis=1)
    return ratio(loadings, totals[:, None])[np.argsort(-amounts.sum(axis=0) * totals, kind="stable")]


def least_squares(
    matrix: sparse.csr_matrix, rank: int, n_sweeps: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the two non-negative factors, by coordinate descent from the singular vectors."""
    from sklearn.decomposition import non_negative_factorization

    return non_negative_factorization(
        matrix, n_components=rank, init="nndsvd", tol=0, max_iter=n_sweeps, random_state=seed % 2**31
    )[:2]


def _amounts(scaled: sparse.csr_matrix, loadings: np.ndarray) -> np.ndarray:
    """Solve each cell's non-negative least squares, within the span of the programs."""
    from scipy.optimize import nnls

    basis, triangle = np.linalg.qr(loadings.T)
    return np.array([nnls(triangle, cell, maxiter=100 * len(cell))[0] for cell in scaled @ basis])
