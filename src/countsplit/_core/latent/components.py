"""Principal components of log-normalised counts, without densifying them."""

import numpy as np

from countsplit._blocks import Block, Rows, map_blocks
from countsplit._core.size_factors import Normalization
from countsplit._kernels.embedding import normalised_entries, project
from countsplit._kernels.size_factors import weighted_totals
from countsplit._parallel import thread_map

# Components are fitted to about this many cells; all cells are then projected.
_SAMPLE_SIZE = 60_000
_MIN_TOTAL = 5
_VECTOR_WIDTH = 16
# Added to every gene's noise variance, so that a few stray counts cannot make a component.
NOISE_FLOOR = 0.025


def variable_genes(norm: Normalization, n_top: int, among: np.ndarray | None = None) -> np.ndarray:
    """Return the genes with the highest ratio of variance to mean."""
    among = np.arange(len(norm.means)) if among is None else among
    among = among[norm.totals[among] > 0]
    excess = np.where(norm.totals >= _MIN_TOTAL, norm.means * norm.dispersions, 0)[among]
    return np.sort(among[np.lexsort((-norm.means[among], -excess))[:n_top]])


def deal_genes(norm: Normalization, n_panels: int, rng: np.random.Generator) -> np.ndarray:
    """Return each gene's panel, dealt in hands of like variability so that all get their share of markers."""
    order = np.argsort(-norm.means * norm.dispersions - 1e-9 * norm.means, kind="stable")
    firsts = rng.integers(n_panels, size=-(-len(order) // n_panels))
    panels = np.empty(len(order), np.int64)
    panels[order] = ((firsts[:, None] + np.arange(n_panels)) % n_panels).ravel()[: len(order)]
    return panels


def embed(
    rows: Rows,
    norm: Normalization,
    genes: np.ndarray,
    n_pcs: int,
    rng: np.random.Generator,
    *,
    n_steps: int = 6,
    signal_only: bool = False,
) -> np.ndarray:
    """Return the leading components of log1p(count / size factor) over `genes`.

    With `signal_only`, keep the first and those with more variance than noise alone would give.
    """
    columns = np.full(rows.shape[1], -1, np.int32)
    columns[genes] = np.arange(len(genes))
    sampled = rng.random(rows.shape[0]) * rows.shape[0] < _SAMPLE_SIZE

    def features(block: Block, sizes: np.ndarray = norm.sizes) -> Block:
        indptr, indices, data = normalised_entries(*block.arrays, sizes[block.rows], columns)
        return Block(block.start, len(genes), indptr, indices, np.log1p(data, out=data))

    def sample_features(block: Block) -> Block:
        return features(block) if sampled.all() else Block.of(features(block).to_scipy()[sampled[block.rows]])

    sample = list(map_blocks(sample_features, rows, task="normalising"))
    directions, noise_edge = _leading_directions(sample, n_pcs, rng, n_steps)
    if sampled.all():
        pieces = thread_map(lambda block: project(*block.arrays, directions), sample)
    else:
        pieces = iter(map_blocks(lambda b: project(*features(b).arrays, directions), rows, task="projecting"))
    scores = np.vstack(list(pieces))[:, : min(n_pcs, len(genes), rows.shape[0])]
    scores = scores - scores.mean(axis=0, dtype=np.float64).astype(np.float32)
    if not signal_only:
        return scores
    variances, axes = np.linalg.eigh(scores.T @ scores / len(scores))
    return scores @ axes[:, variances >= min(noise_edge, variances[-1])]


def _leading_directions(
    sample: list[Block], n_pcs: int, rng: np.random.Generator, n_steps: int
) -> tuple[np.ndarray, float]:
    """Run subspace iteration on the covariance, which is never formed, with genes in units of their noise.

    As in factor analysis, noise is the variance that the components leave unexplained. Raw variances would
    let the noisiest genes lead, and unit variances would flatten the markers. Also returns the largest
    variance that noise alone gives a component, the edge of Marchenko and Pastur's law.
    """
    from scipy.linalg import qr

    n_genes, n_cells = sample[0].n_columns, sum(len(block.indptr) - 1 for block in sample)

    def transpose(block: Block) -> tuple[Block, np.ndarray]:
        by_gene, ones = Block.of(block.to_scipy().T.tocsr()), np.ones(len(block.indptr) - 1)
        return by_gene, np.array(
            [weighted_totals(*by_gene.arrays[:2], by_gene.data**p, ones) for p in (1, 2)]
        )

    transposed, sums = zip(*thread_map(transpose, sample), strict=True)
    means, squares = np.sum(sums, axis=0) / n_cells
    variances = np.maximum(squares - means**2, 0)

    def covariance_times(directions: np.ndarray) -> np.ndarray:
        narrow, centre = np.ascontiguousarray(directions, np.float32), (means @ directions).astype(np.float32)

        def product(pair: tuple[Block, Block]) -> np.ndarray:
            return project(*pair[1].arrays, project(*pair[0].arrays, narrow) - centre)

        return np.sum(list(thread_map(product, list(zip(sample, transposed, strict=True)))), axis=0) / n_cells

    noise = variances
    loadings = rng.standard_normal((n_genes, min(-(-(n_pcs + 2) // _VECTOR_WIDTH) * _VECTOR_WIDTH, n_genes)))
    for step in range(n_steps + 1):
        scales = (noise[:, None] + NOISE_FLOOR) ** -0.5
        basis = qr(loadings * scales, mode="economic", check_finite=False)[0]
        if step == n_steps:
            break
        loadings = covariance_times(basis * scales)
        values, rotation = np.linalg.eigh(basis.T @ (loadings * scales))
        loadings = loadings @ rotation[:, ::-1]
        if 1 <= step < n_steps - 1:
            # Where the components nearly span the genes, the last one lies far below the level of noise.
            level = max(values[0], np.mean(noise * scales[:, 0] ** 2))
            explained = (basis @ rotation / scales) ** 2 @ np.maximum(values - level, 0)
            noise = np.maximum(variances - explained, variances / 4)
    edge = np.mean(variances * scales[:, 0] ** 2) * (1 + np.sqrt(n_genes / n_cells)) ** 2
    return np.ascontiguousarray(basis * scales, np.float32), float(edge)
