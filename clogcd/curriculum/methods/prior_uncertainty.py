"""Prior knowledge and uncertainty (Jiménez-Sánchez et al., 2022), a comparison method of CLOG-CD's Table V."""

import numpy as np

from clogcd.curriculum.method import CurriculumMethod, register_method
from clogcd.curriculum.plan import Plan
from clogcd.curriculum.samplers import EpochSamples, ModelProbe

DROPOUT_PASS_COUNT = 5


@register_method
class PriorUncertainty(CurriculumMethod):
    """After a random first epoch, a permutation drawn in proportion to the Monte Carlo dropout entropy."""

    name = "prior-uncertainty"
    dropout_rate = 0.3

    def sample_epoch(
        self, epoch: int, targets: np.ndarray, probe: ModelProbe, rng: np.random.Generator
    ) -> EpochSamples:
        if not epoch:
            return super().sample_epoch(epoch, targets, probe, rng)
        entropy = self._compute_dropout_entropy(probe, rng)
        return order_in_proportion(super().sample_epoch(epoch, targets, probe, rng), entropy, rng)

    def describe_method(self, plan: Plan) -> str:
        return "Samples were ordered at random in proportion to their Monte Carlo dropout entropy."

    def _compute_dropout_entropy(self, probe: ModelProbe, rng: np.random.Generator) -> np.ndarray:
        from scipy.special import entr, softmax

        features, (kernel, bias), rate = probe.compute_features(), probe.get_head_weights(), self.dropout_rate
        passes = [
            softmax((features * (rng.random(features.shape, np.float32) >= rate) / (1 - rate)) @ kernel + bias, axis=1)
            for _ in range(DROPOUT_PASS_COUNT)
        ]
        return entr(np.mean(passes, axis=0)).sum(axis=1)


def order_in_proportion(samples: EpochSamples, scores: np.ndarray, rng: np.random.Generator) -> EpochSamples:
    """Permutes `samples` with probabilities proportional to `scores`, scaled to 0..1, by an exponential race."""
    scaled = (scores - scores.min()) / (np.ptp(scores) or 1)
    arrival_times = rng.exponential(size=len(scores)) / (scaled[samples.indices] + 1e-12)
    return samples.reorder(np.argsort(arrival_times, kind="stable"))
