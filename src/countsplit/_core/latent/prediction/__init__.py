"""Labels and orderings of any origin, predicted from counts that leave out those to be tested."""

from countsplit._core.latent.prediction.predict import Prediction, Recovery, predict, recovery, signal_scores

__all__ = ["Prediction", "Recovery", "predict", "recovery", "signal_scores"]
