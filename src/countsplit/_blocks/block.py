"""A run of rows in the one form that kernels read."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from countsplit._kernels.storage import compress


class Block(NamedTuple):
    """CSR arrays of consecutive rows. Fixed dtypes keep each kernel to one or two compilations."""

    start: int
    n_columns: int
    indptr: np.ndarray  # int64, from zero
    indices: np.ndarray  # uint32, which spares numba its check for negative indices
    data: np.ndarray  # float32, or float64 where that would round

    @classmethod
    def of(cls, matrix: sparse.csr_matrix, start: int = 0) -> "Block":
        """Wrap a whole CSR matrix of floats."""
        return read_block(matrix, slice(0, matrix.shape[0]), start, matrix.dtype, repair=False)

    @property
    def rows(self) -> slice:
        """The block's place in the whole matrix."""
        return slice(self.start, self.start + len(self.indptr) - 1)

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The leading arguments of most kernels."""
        return self.indptr, self.indices, self.data

    def scaled(self, scales: np.ndarray) -> "Block":
        """Multiply each row by a number, which is 1 for most."""
        changed = np.flatnonzero(scales != 1)
        data = self.data.copy() if len(changed) else self.data
        for row in changed:
            data[self.indptr[row] : self.indptr[row + 1]] *= scales[row]
        return self._replace(data=data)

    def to_scipy(self) -> sparse.csr_matrix:
        """Wrap the same memory as a SciPy matrix."""
        shape = (len(self.indptr) - 1, self.n_columns)
        return sparse.csr_matrix((self.data, self.indices.view(np.int32), self.indptr), shape=shape)


def read_block(matrix: Any, rows: slice, start: int, dtype: type, *, repair: bool) -> Block:
    """Read `rows` of an in-memory matrix; `repair` sorts the entries and sums duplicates, in a copy."""
    if not sparse.issparse(matrix):
        return Block(start, matrix.shape[1], *compress(np.ascontiguousarray(matrix[rows], dtype=dtype)))
    matrix = matrix.tocsr()
    indptr = matrix.indptr[rows.start : rows.stop + 1].astype(np.int64)
    entries = slice(indptr[0], indptr[-1])
    indices = matrix.indices[entries].astype(np.int32, copy=repair).view(np.uint32)
    data = matrix.data[entries].astype(dtype, copy=repair)
    block = Block(start, matrix.shape[1], indptr - indptr[0], indices, data)
    if not repair:
        return block
    repaired = block.to_scipy()
    repaired.sum_duplicates()
    return Block.of(repaired, start)
