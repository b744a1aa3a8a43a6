from anndata import AnnData

from countsplit._core.seeds import Rng, as_seed
from countsplit._core.split.rounding import NotEstimatesError, round_randomly
from countsplit._docs import shared_parameters
from countsplit._parallel import threads
from countsplit._store.inputs import layer_name, read_matrix, where_counts_are
from countsplit._store.results import writing
from countsplit._store.slots import check_key, require_writable


@shared_parameters
def round_counts(
    adata: AnnData,
    *,
    layer: str | None = None,
    clip_negative: bool = False,
    key_added: str = "rounded",
    rng: Rng = 0,
    n_jobs: int | None = None,
) -> None:
    """Round estimated counts at random, without bias: 2.3 becomes 3 with probability 0.3, and otherwise 2.

    This is for values on the scale of counts, as SoupX, alevin and CellBender give. It cannot undo
    normalisation, and refuses logarithms, scaled values and thousands that were written with points.

    Parameters
    ----------
    adata
        Estimated counts, which are not changed.
    layer
        Where they are; ``X`` by default.
    clip_negative
        Set negative values to 0 rather than refuse them.
    key_added
        Name of the new layer.
    $rng
    $n_jobs

    Returns
    -------
    Sets ``layers[key_added]``, to pass to :func:`~countsplit.pp.split` as ``layer``.

    Examples
    --------
    >>> import countsplit as cs
    >>> adata = cs.datasets.simulate(300, 200)
    >>> adata.X *= 0.9
    >>> cs.pp.round_counts(adata)
    >>> cs.pp.split(adata, layer="rounded")
    """
    require_writable(adata)
    check_key(key_added)
    if key_added in adata.layers:
        raise ValueError(f"{layer_name(key_added)} exists. Delete it, or pass another key_added.")
    with threads(n_jobs):
        try:
            rounded = round_randomly(
                read_matrix(adata, layer), as_seed(rng), name=layer_name(layer), clip_negative=clip_negative
            )
        except NotEstimatesError as error:
            raise NotEstimatesError(f"{error}{where_counts_are(adata, layer)}") from None
    with writing(adata) as write:
        write({"layers": {key_added: rounded}})
