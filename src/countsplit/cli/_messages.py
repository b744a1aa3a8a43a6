"""The library's messages, in the words of the command line."""

import re

# Applied in order: whole remedies first, then the names within what is left.
_PHRASES = {
    r"run cs\.pp\.round_counts\([^)]*\) on them and then pass layer='rounded'": "add --round",
    r"Pass theta=.*": "Add --theta, or --model poisson.",
    r"Pass your own as size_factors=.*": "Give an input with more genes.",
    r"Delete it, or pass another key_added": "Use it with --layer rounded, without --round",
    r"Split a copy of it instead.*": "Give the whole counts.",
    r"Pass genes_in_rows=True (.*), or genes_in_rows=False": r"Add --genes-in-rows \1, or --cells-in-rows",
    r"genes_in_rows=True": "--genes-in-rows",
    r"\b(raw|lazy)=True": r"--\1",
    r"\bmin_(genes|cells)=(\d+)": r"--min-\1 \2",
    r"\bpass --min-": "add --min-",
    r"Pass genome= as one of": "Give --genome one of",
    r"\bpass metadata=": "add --metadata",
    r"adata\.var has": "The table of genes has",
    r"Read it with [^.]*, and save that with cs\.write": "Leave out --lazy",
    r"Test it with cs\.tl\.glm, or bin it": "Name a column of labels",
    r"Drop one of these terms, or merge levels": "Leave out --batch, or merge batches",
    r"(Pass groups= to test only .*|Add samples, simplify the design), or leave out": "Leave out",
    r"VLEN strings do not support embedded NULLs": "A name in the input has a NUL character. Remove it.",
    r"Pass basis= as one of": "Give --basis one of",
    r"Add one, or leave out basis=.*": "Leave out --basis.",
    r"adata\.obsm has": "The input has",
    r"; layer=None reads adata\.X": "; without --layer, X is read",
    r"adata\.raw: work on adata\.raw\.to_adata\(\)": ".raw: add --raw",
    r"\bpass (layer|prefix)=": r"add --\1 ",
    r"\b(layer|epsilon|theta|resolution|genome)=(?=[.;\s]|$)": r"--\1",
    r"\bsample_key=?": "--sample",
    r"\bbatch_key=?": "--batch",
    r"adata\.layers\[(.*?)\](?!')": r"the layer \1",
    r"adata\.obs\[(.*?)\](?!')": r"the column \1",
    r"adata\.obs\b": "the table of cells",
    r"adata\.X\b": "the matrix X",
}


def for_command_line(error: Exception) -> str:
    """Return an error as one line."""
    # `str` would put a KeyError's message in quotes.
    message = " ".join(str(error.args[0] if isinstance(error, KeyError) and error.args else error).split())
    message = in_options(message)
    return message[:1].upper() + message[1:] if message.startswith(("the ", "no ")) else message


def in_options(message: str) -> str:
    """Put options in place of arguments."""
    for phrase, replacement in _PHRASES.items():
        message = re.sub(phrase, replacement, message)
    return message
