"""Fission into dependent parts, which needs no parameter of the data."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from countsplit._core.seeds import Rng, as_seed
from countsplit.fission._decomposition import Fission
from countsplit.fission._recipes import RECIPES
from countsplit.thinning import thin
from countsplit.thinning._draws import keyed_generator
from countsplit.thinning._family import FAMILIES, UNIT, accepts, evaluate, spelling, wrong_parameters
from countsplit.thinning._inputs import Labels, as_data, as_floats, as_known, as_number


@dataclass(frozen=True, eq=False)
class _Conditional(Fission):
    family: str
    tuning: dict[str, Any]
    n_draws: int | None = None

    def law_f(self, **parameters: Any) -> Any:
        return evaluate(
            RECIPES[self.family].law_f, None, self.tuning, Labels.of(self.g).parameters(parameters)
        )

    def law_g(self, *, f: Any = None, **parameters: Any) -> Any:
        f = self.f if f is None else f
        if sparse.issparse(f):
            raise TypeError(
                "The law of g differs for every entry, so it is dense. Pass the entries that you need, "
                "as in law_g(f=parts.f[:, :10].toarray(), ...)."
            )
        recipe, values = RECIPES[self.family], as_floats(f, "f")
        if self.n_draws is None:
            labels, values = Labels.of(f), values[None] if recipe.conjugate else values
        elif values.ndim == self.g.ndim + 1 and len(values):
            labels = Labels.of(next(iter(f)))
        else:
            raise ValueError(
                f"f has shape {values.shape}, but needs one or more draws on an axis before those of x. "
                "For the first draw alone, pass f=parts.f[:1]."
            )
        return evaluate(recipe.law_g, values, self.tuning, labels.parameters(parameters))

    def recombine(self) -> Any:
        return self.g.copy() if RECIPES[self.family].draw else self.f + self.g


def _find(family: str, given: dict[str, Any]) -> str:
    def spellings(name: str) -> set[str]:
        return set(map(spelling, (name, *(FAMILIES[name].aliases if name in FAMILIES else ()))))

    matches = [name for name in RECIPES if spelling(family) in spellings(name)]
    if not matches:
        raise ValueError(f"Unknown family {family!r}. Choose from: {', '.join(RECIPES)}.")
    for name in matches:
        if accepts(RECIPES[name].tuning, given):
            return name
    raise ValueError(wrong_parameters(family, [RECIPES[name].tuning for name in matches], given))


def _check_draws(n_draws: int, family: str) -> None:
    if isinstance(n_draws, bool) or not isinstance(n_draws, int | np.integer) or n_draws < 1:
        raise ValueError(f"n_draws must be a positive integer, not {n_draws!r}.")
    if not RECIPES[family].conjugate:
        having = ", ".join(name for name, recipe in RECIPES.items() if recipe.conjugate)
        raise ValueError(
            f"Family {family!r} has no conjugate draws to repeat. Leave n_draws out, and set how much f "
            f"reveals by {RECIPES[family].tuning[0].name}=. These families take n_draws: {having}."
        )


def conditional(
    x: Any, family: str, *, n_draws: int | None = None, rng: Rng = None, **tuning: Any
) -> Fission:
    """Split data into dependent parts, without knowing any of their parameters.

    Inference must use the law of `g` given `f`, never the law of `g` alone.

    Parameters
    ----------
    x
        An array, Series or DataFrame. Binomial and negative binomial counts may be sparse.
        Categories are coded 0, 1, ...
    family
        The law of `x`.
    n_draws
        Draw `f` this many times, independently given `x`; `f[b]` is then draw `b`, in the container of `x`.
        `law_g` conditions on all draws, and `law_f` is the law of any one. Not for Poisson, binomial or
        negative binomial counts.
    rng
        A seed or a generator. By default every call draws afresh.
    **tuning
        How much `f` reveals: `noise_variance` ("normal"), `noise_covariance` ("multivariate_normal"),
        `noise_mean` ("poisson"), `flip` ("bernoulli"), `replace` and `replacement` ("categorical"),
        `epsilon` ("binomial", "negative_binomial"), `tau` ("gamma", "exponential") or `trials` ("beta").

    Returns
    -------
    The parts. `g` is `x - f` for binomial and negative binomial counts, and otherwise a copy of `x`.
    `law_g(f=..., ...)` conditions on other values of `f`, such as a dense block of a sparse `f`, or the
    first few draws.

    Examples
    --------
    >>> parts = conditional([3, 0, 8], "negative_binomial", epsilon=0.5)
    >>> float(parts.law_g(f=4, mean=4, theta=2).mean())
    3.0
    >>> conditional([0.4, 2.5], "gamma", tau=1, n_draws=5).f.shape
    (5, 2)
    """
    name = _find(family, tuning)
    recipe = RECIPES[name]
    if n_draws is not None:
        _check_draws(n_draws, name)
    if recipe.draw is None:
        epsilon = as_number(tuning["epsilon"], "epsilon", UNIT)
        f, g = thin(x, "poisson", epsilon=epsilon, rng=rng)
        return _Conditional(f, g, name, {"epsilon": epsilon})
    labels, data = Labels.of(x), as_data(x, counts=False)
    values = as_floats(data, "x", recipe.support)
    tuning = as_known(recipe.tuning, tuning, values.shape, labels)
    copies = values if n_draws is None else np.broadcast_to(values, (n_draws, *values.shape))
    f = np.asarray(recipe.draw(copies, keyed_generator(as_seed(rng), values), **tuning))
    if labels.axes:
        f = labels.attach(f) if n_draws is None else tuple(map(labels.attach, f))
    return _Conditional(f, labels.attach(data.copy()), name, tuning, n_draws)
