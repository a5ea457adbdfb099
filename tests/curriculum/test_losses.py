import numpy as np
import pytest
from scipy import special, stats

from clogcd import InputError, TaskSpaceLoss
from clogcd.curriculum.losses import EvidentialLoss

PROBABILITIES = np.array([[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]], np.float32)
LABELS = np.array([1, 0])


@pytest.mark.parametrize("labels", [LABELS, LABELS[:, None], np.eye(3)[LABELS]])
@pytest.mark.parametrize("from_logits", [True, False])
def test_task_space_loss_matches_equation_three(labels, from_logits):
    loss = TaskSpaceLoss([[0], [1, 2]], from_logits, easy_weight=0.25)
    each = -0.25 * np.log([0.8, 0.6]) - 0.75 * np.log([0.3, 0.6])
    outputs = np.log(PROBABILITIES) + 7 if from_logits else PROBABILITIES
    assert float(loss(labels, outputs)) == pytest.approx(each.mean(), rel=1e-5)
    assert float(loss(labels, outputs, np.array([3.0, 0.0]))) == pytest.approx(1.5 * each[0], rel=1e-5)


def test_task_space_loss_is_exact_for_extreme_logits():
    loss = TaskSpaceLoss([[0], [1, 2]], from_logits=True, easy_weight=1.0)
    assert float(loss(np.array([1]), np.array([[500.0, -500, -500]]))) == pytest.approx(1000 - np.log(2))


@pytest.mark.parametrize("groups", [[[0, 1], [1, 2]], [[0], [2]], [["a"], ["b"]], [0, 1], [[-1], [0, 1]]])
def test_task_space_loss_rejects_invalid_groups(groups):
    with pytest.raises(InputError, match=r"groups must.*got"):
        TaskSpaceLoss(groups)


def test_task_space_loss_rejects_outputs_without_a_group():
    with pytest.raises(InputError, match="'2' is in no group"):
        TaskSpaceLoss([[0], [1]])(LABELS, PROBABILITIES)


def test_evidential_loss_matches_scipy():
    logits = np.array([[2.0, -1.0, 0.5]], np.float32)
    alpha = np.logaddexp(0, logits[0].astype(float)) + 1
    fit = special.digamma(alpha.sum()) - special.digamma(alpha[1])
    divergence = -stats.dirichlet([alpha[0], 1, alpha[2]]).entropy() - np.log(2)  # Dir(1) has density 2
    assert float(EvidentialLoss(0.4)(np.array([1]), logits)) == pytest.approx(fit + 0.6 * divergence, rel=1e-5)
