"""Read the .h5 files of Cell Ranger, Space Ranger and tools that copy their layout."""

from pathlib import Path

import anndata as ad
import h5py

from countsplit.io._errors import InputError
from countsplit.io._limits import check_size


def read_10x_h5(path: Path, *, genome: str | None) -> ad.AnnData:
    """Read all features of one genome, or of all."""
    import scanpy as sc

    with h5py.File(path) as file:
        groups = [name for name, item in file.items() if isinstance(item, h5py.Group) and "indptr" in item]
        if not groups or any("barcodes" not in file[name] for name in groups):
            raise InputError("it holds no 10x count matrix. Give filtered_feature_bc_matrix.h5.")
        for name in groups:
            n_genes, n_cells = file[name]["shape"]
            check_size(n_cells, n_genes, len(file[name]["data"]))
        # Before Cell Ranger 3, each genome had a matrix of its own.
        is_legacy = "matrix" not in groups
        genomes = groups if is_legacy else sorted(set(file["matrix/features/genome"].asstr()[:]) - {""})
    if genome is not None and genome not in genomes:
        raise InputError(f"it has no genome {genome!r}. Pass genome= as one of {genomes}.")

    read = getattr(sc, "io", sc).read_10x_h5  # It moved in scanpy 1.13.
    if genome is not None or not is_legacy:
        return read(path, genome=genome, gex_only=False)
    parts = {name: read(path, genome=name) for name in genomes}
    if any(not part.obs_names.equals(parts[genomes[0]].obs_names) for part in parts.values()):
        raise InputError(f"its genomes have different cells. Pass genome= as one of {genomes}.")
    return ad.concat(parts, axis="var", label="genome")
