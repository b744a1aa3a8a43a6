"""From the input as it was saved to the object that is analysed."""

from anndata import AnnData

from countsplit import pp
from countsplit._logging import logger
from countsplit._store.inputs import read_labels, read_symbols
from countsplit.cli._options import Options
from countsplit.io import read
from countsplit.io._errors import InputError

_SYMBOL_COLUMNS = ("feature_name", "gene_symbols", "gene_symbol", "gene_name", "symbol", "gene_short_name")


def read_input(options: Options) -> AnnData:
    """Return the cells and genes to analyse."""
    settings = ("genes_in_rows", "genome", "layer", "raw", "min_genes", "min_cells", "lazy")
    return read(options.sources, options.metadata, **{name: getattr(options, name) for name in settings})


def prepare(adata: AnnData, options: Options) -> str | None:
    """Check the counts and the named columns, and return the layer with the counts."""
    layer = options.layer
    if options.round:
        pp.round_counts(adata, layer=layer, clip_negative=True, rng=options.seed)
        layer = "rounded"
        logger.warning("Rounded the counts at random, with negative values as 0, into the layer 'rounded'.")
    for key in filter(None, (options.batch, options.sample)):
        n_levels = len(read_labels(adata, key, complete=True)[1])
        if key == options.sample and n_levels < 2:
            raise InputError(f"--sample needs 2 samples or more, and {key!r} has one. Leave it out.")
        # Batches that are numbered are still no quantity.
        adata.obs[key] = adata.obs[key].astype("category")
    return layer


def symbol_column(adata: AnnData, options: Options) -> str | None:
    """Return the column of `var` that was named, or else a usual one that says more than the names do."""
    if options.gene_symbols is not None:
        read_symbols(adata, options.gene_symbols, [])
        return options.gene_symbols
    by_name = {str(key).lower().replace(" ", "_").replace(".", "_"): key for key in adata.var}
    keys = (by_name[name] for name in _SYMBOL_COLUMNS if name in by_name)
    return next((key for key in keys if (adata.var[key].astype(str) != adata.var_names).mean() > 0.2), None)
