"""Coverage of the 95% intervals on synthetic test sets whose population metrics are known."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, softmax

from clogcd.metrics.bootstrap import bootstrap_intervals
from clogcd.metrics.classification import compute_class_aucs, compute_matrix_scores

METRICS = ("accuracy", "balanced_accuracy", "precision", "f1", "paper_f1", "auc")
POPULATION_CLASS_SIZE = 50_000


@dataclass(frozen=True)
class Scenario:
    """A test set design and a classifier.

    Attributes:
        class_sizes: The images of each class.
        recalls: The population recall of each class.
        patient_counts: The patients of each class; None for independent images.
        correlation: The fraction of the latent variance that a patient's images share.
        is_saturated: Whether the probabilities are one-hot, so that errors are as confident as correct predictions.
    """

    class_sizes: tuple[int, ...]
    recalls: tuple[float, ...]
    patient_counts: tuple[int, ...] | None = None
    correlation: float = 0.0
    is_saturated: bool = False


class Coverage(NamedTuple):
    """For each metric, the fraction of intervals that contain the population value, and their mean width."""

    rates: dict[str, float]
    widths: dict[str, float]


def sample_scenario(rng: np.random.Generator, is_clustered: bool) -> Scenario:
    """Draws 2 to 7 classes, at least one of them with 2 to 10 images, and recalls from 0.5 to 0.99.

    Args:
        rng: The random generator.
        is_clustered: Whether a patient has several correlated images.
    """
    class_count = int(rng.integers(2, 8))
    rare_count = int(rng.integers(1, class_count))
    common_count = class_count - rare_count
    rare_sizes = rng.integers(2, 11, rare_count)
    recalls = tuple((1 - np.exp(rng.uniform(np.log(0.01), np.log(0.5), class_count))).round(2).tolist())
    is_saturated = rng.random() < 0.25
    if not is_clustered:
        common_sizes = rng.integers(60, 200, common_count) // common_count + 10
        return Scenario((*common_sizes.tolist(), *rare_sizes.tolist()), recalls, is_saturated=is_saturated)
    rare_patients = np.ceil(rare_sizes / rng.uniform(1.5, 5)).astype(int)
    patient_count = int(rng.choice([12, 23, 42, 80, 150]))
    common_patients = np.full(common_count, max(-(-(patient_count - rare_patients.sum()) // common_count), 3))
    common_sizes = common_patients * rng.integers(2, 5 if patient_count > 50 else 15)
    return Scenario(
        (*common_sizes.tolist(), *rare_sizes.tolist()),
        recalls,
        (*common_patients.tolist(), *rare_patients.tolist()),
        round(rng.uniform(0.2, 0.9), 2),
        is_saturated,
    )


def sample_groups(scenario: Scenario, rng: np.random.Generator) -> np.ndarray:
    """Returns each image's patient index in `scenario`, with unequal group sizes drawn from `rng`."""
    if scenario.patient_counts is None:
        return np.arange(sum(scenario.class_sizes))
    sizes = [
        1 + rng.multinomial(image_count - patient_count, rng.dirichlet(np.full(patient_count, 2.0)))
        for image_count, patient_count in zip(scenario.class_sizes, scenario.patient_counts, strict=True)
    ]
    return np.repeat(np.arange(sum(scenario.patient_counts)), np.concatenate(sizes))


def sample_probabilities(
    scenario: Scenario, targets: np.ndarray, groups: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draws probit outputs: the true class's logit is the largest other logit plus a normally distributed margin.

    Args:
        scenario: Its recalls determine the mean margins.
        targets: The true class index of each image.
        groups: The patient index of each image.
        rng: The random generator.
    """
    shape = (len(targets), len(scenario.recalls))
    patient_effects = rng.normal(size=(groups.max() + 1, shape[1]))[groups]
    logits = np.sqrt(scenario.correlation) * patient_effects + np.sqrt(1 - scenario.correlation) * rng.normal(
        size=shape
    )
    true_cells = np.arange(len(targets)), targets
    margins = logits[true_cells] + ndtri(scenario.recalls)[targets]
    logits[true_cells] = -np.inf
    logits[true_cells] = logits.max(axis=1) + margins
    return np.eye(shape[1])[logits.argmax(axis=1)] if scenario.is_saturated else softmax(2 * logits, axis=1)


def compute_population_scores(scenario: Scenario, rng: np.random.Generator) -> dict[str, float]:
    """Computes the metrics at the class frequencies of `scenario`: AUC on a sample from `rng`, the others exactly."""
    sizes, recalls = np.array(scenario.class_sizes), np.array(scenario.recalls)
    rates = np.where(np.eye(len(sizes), dtype=bool), recalls, (1 - recalls[:, None]) / (len(sizes) - 1))
    scores = {name: float(value) for name, value in compute_matrix_scores(sizes[:, None] * rates).items()}
    targets = np.repeat(np.arange(len(sizes)), POPULATION_CLASS_SIZE)
    probabilities = sample_probabilities(scenario, targets, np.arange(len(targets)), rng)
    return scores | {"auc": float(compute_class_aucs(targets, probabilities, sizes[targets][None] * 1.0).mean())}


def measure_coverage(scenario: Scenario, trial_count: int, seed: int = 0) -> Coverage:
    """Measures the coverage of `bootstrap_intervals`. An undefined interval counts as not covering.

    Args:
        scenario: The design of the test sets.
        trial_count: The number of test sets.
        seed: The random seed.
    """
    rng = np.random.default_rng(seed)
    population = compute_population_scores(scenario, rng)
    targets = np.repeat(np.arange(len(scenario.class_sizes)), scenario.class_sizes)
    bounds = []
    for _ in range(trial_count):
        groups = sample_groups(scenario, rng)
        probabilities = sample_probabilities(scenario, targets, groups, rng)
        intervals = bootstrap_intervals(targets, probabilities.argmax(axis=1), probabilities, groups)
        bounds.append([intervals[name] or [np.nan, np.nan] for name in METRICS])
    low, high = np.moveaxis(np.array(bounds), -1, 0)
    expected = np.array([population[name] for name in METRICS])
    rates, widths = ((low <= expected) & (expected <= high)).mean(axis=0), (high - low).mean(axis=0)
    return Coverage(dict(zip(METRICS, rates.tolist(), strict=True)), dict(zip(METRICS, widths.tolist(), strict=True)))
