"""The two passes of the Leiden algorithm over a symmetric CSR graph.

Joining a community gains the weight of a node's links to it, less `price` times the product of their degrees.
"""

import numpy as np

from countsplit._kernels import kernel


@kernel
def move_nodes(
    indptr: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    degrees: np.ndarray,
    price: float,
    labels: np.ndarray,
    order: np.ndarray,
) -> None:
    """Move nodes to the community that gains most, revisiting those whose neighbours moved."""
    n_nodes = len(labels)
    totals, sizes = np.zeros(n_nodes), np.zeros(n_nodes, np.int64)
    for node in range(n_nodes):
        totals[labels[node]] += degrees[node]
        sizes[labels[node]] += 1
    unused, n_unused = np.empty(n_nodes, np.int64), 0
    for label in range(n_nodes):
        unused[n_unused] = label
        n_unused += sizes[label] == 0
    links, queued = np.zeros(n_nodes), np.ones(n_nodes, np.bool_)
    head, tail = 0, n_nodes
    while head < tail:
        node = order[head % n_nodes]
        head, queued[node] = head + 1, False
        own, cost = labels[node], price * degrees[node]
        totals[own] -= degrees[node]
        sizes[own] -= 1
        for e in range(indptr[node], indptr[node + 1]):
            if indices[e] != node:
                links[labels[indices[e]]] += weights[e]
        # Rounding must not move a node back and forth between equal choices.
        best, most = own, links[own] - cost * totals[own] + 1e-9 * degrees[node]
        if most < 0 and sizes[own] > 0:
            best, most = unused[n_unused - 1], 0.0
        for e in range(indptr[node], indptr[node + 1]):
            label = labels[indices[e]]
            gain, links[label] = links[label] - cost * totals[label], 0.0
            if gain > most:
                best, most = label, gain
        n_unused -= best != own and sizes[best] == 0
        labels[node] = best
        totals[best] += degrees[node]
        sizes[best] += 1
        if best == own:
            continue
        if sizes[own] == 0:
            unused[n_unused] = own
            n_unused += 1
        for e in range(indptr[node], indptr[node + 1]):
            other = indices[e]
            if not queued[other] and labels[other] != best:
                order[tail % n_nodes], queued[other] = other, True
                tail += 1


@kernel
def connected_parts(
    indptr: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    degrees: np.ndarray,
    price: float,
    labels: np.ndarray,
    order: np.ndarray,
) -> np.ndarray:
    """Divide each community into connected parts: a node that is still alone joins the best part near it."""
    n_nodes = len(labels)
    parts, totals = np.arange(n_nodes), degrees.copy()
    links, alone = np.zeros(n_nodes), np.ones(n_nodes, np.bool_)
    for node in order:
        if not alone[node]:
            continue
        for e in range(indptr[node], indptr[node + 1]):
            if indices[e] != node and labels[indices[e]] == labels[node]:
                links[parts[indices[e]]] += weights[e]
        best, most = node, 0.0
        for e in range(indptr[node], indptr[node + 1]):
            part = parts[indices[e]]
            gain, links[part] = links[part] - price * degrees[node] * totals[part], 0.0
            if gain > most:
                best, most = part, gain
        if best != node:
            parts[node], alone[best] = best, False
            totals[best] += degrees[node]
    return parts
