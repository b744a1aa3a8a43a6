"""Empirical Bayes for tau, each gene's variance between samples.

The prior is a Gumbel law of log tau, whose upper tail is as heavy as an inverse gamma's. Its centre is linear
in log abundance.
"""

import numpy as np
from scipy.special import log_softmax, softmax

from countsplit._core.arithmetic import membership
from countsplit._core.de.data import MIN_TOTAL
from countsplit._core.de.guards import replicates
from countsplit._core.de.pseudobulk.scatter import TAUS

_LOG_TAUS = np.log(TAUS)
# A narrower prior would fall between the values of tau.
_NARROWEST = (_LOG_TAUS[1] - _LOG_TAUS[0]) / 3
# Genes share the prior of the nearest of these abundances, which are weights of its centre at the two ends.
_TREND = np.linspace([1.0, 0.0], [0.0, 1.0], 128)


def log_posterior(log_likelihood: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Return the log probability of each of `TAUS` for each gene, given its total count."""
    abundance, reliable = np.log(totals), totals >= MIN_TOTAL
    known = abundance[reliable] if reliable.any() else abundance
    levels = np.interp(abundance, (known.min(), known.max()), (0, len(_TREND) - 1)).round().astype(int)
    parameters = _fit_prior(softmax(log_likelihood[reliable], axis=1), levels[reliable])
    parameters[2] = np.log(replicates.wider_prior(np.exp(parameters[2]), int(reliable.sum())))
    return log_softmax(np.log(_prior(parameters)[0])[levels] + log_likelihood, axis=1)


def _prior(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the prior and the standardised log taus, from the centre at each end and the log spread."""
    distance = (_LOG_TAUS - (_TREND @ parameters[:2])[:, None]) / np.exp(parameters[2])
    return softmax(np.maximum(-distance - np.exp(-distance), -200), axis=1), distance


def _fit_prior(likelihood: np.ndarray, levels: np.ndarray) -> np.ndarray:
    from scipy.optimize import minimize

    members, n_genes = membership(levels, len(_TREND)), np.bincount(levels, minlength=len(_TREND))[:, None]

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        prior, distance = _prior(parameters)
        marginal = np.einsum("gk,gk->g", prior[levels], likelihood)
        pull = prior * (n_genes - members @ (likelihood / marginal[:, None]))
        pull *= 1 - np.exp(-distance).clip(max=200)
        by_centre = pull.sum(axis=1) @ _TREND / np.exp(parameters[2])
        gradient = np.append(by_centre, (pull * distance).sum())
        return -np.log(marginal).sum(), gradient

    bounds = [tuple(_LOG_TAUS[[0, -1]])] * 2 + [(np.log(_NARROWEST), np.log(np.ptp(_LOG_TAUS)))]
    return minimize(loss, [-3, -3, 0], jac=True, bounds=bounds, method="L-BFGS-B", options={"ftol": 1e-7}).x
