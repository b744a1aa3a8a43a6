"""Gene programs: a non-negative factorisation, its rank, and tests of genes against its usages."""
