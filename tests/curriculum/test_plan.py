import numpy as np
import pytest
from helpers import build_plan
from hypothesis import given
from hypothesis import strategies as st

from clogcd import InputError
from clogcd.curriculum.plan import compute_learning_rate_multipliers
from clogcd.curriculum.schedules import make_schedule
from clogcd.presets import resolve_config


def list_levels(**settings):
    return [stage.level for stage in build_plan(**settings).stages]


def test_build_plan_orders_the_list_levels():
    assert list_levels(method="baseline") == [1]
    assert list_levels(method="asg") == list_levels(method="deg")[::-1] == [1, 2, 3, 4, 5]
    assert list_levels(iterations=2, step=1) == [5, 4, 3, 2, 1, 2, 3, 4, 5]
    assert list_levels() == [5, 3, 1, 3, 5, 3, 1]
    assert list_levels(iterations=2, step=2) == [5, 3, 1, 3, 5]
    assert list_levels(iterations=2, step=3) == [5, 2, 1, 4, 5]
    assert list_levels(iterations=2, step=4) == [5, 1, 5]
    assert len(list_levels(preset="paper")) == 81


@given(st.integers(2, 9), st.integers(1, 10), st.integers(1, 7), st.integers(0, 30))
def test_oscillation_visits_both_end_levels_and_uses_all_epochs(k, step, iterations, extra_epochs):
    count = len(list_levels(k=k, step=step, iterations=iterations))
    plan = build_plan(k=k, step=step, iterations=iterations, total_epochs=count + extra_epochs)
    level_changes = np.abs(np.diff([stage.level for stage in plan.stages]))
    assert level_changes.min() >= 1 and level_changes.max() <= step and len(plan.timeline) == count + extra_epochs
    assert [stage.level for stage in plan.stages if stage.iteration] == ([1, k] * 4)[:iterations]


@pytest.mark.parametrize(
    ("settings", "epochs"),
    [
        ({"total_epochs": 13}, [1, 1, 1, 1, 1, 1, 7]),
        ({"total_epochs": 9}, [1, 1, 1, 1, 1, 1, 3]),
        ({"total_epochs": 16}, [1, 1, 1, 1, 2, 2, 8]),
        ({"total_epochs": 16, "final_share": 0}, [2, 2, 2, 2, 2, 3, 3]),
        ({"total_epochs": 11, "iterations": 2}, [2, 2, 2, 2, 3]),
        ({"total_epochs": 5, "method": "baseline"}, [5]),
        ({"epochs": 2}, [2] * 7),
    ],
    ids=str,
)
def test_build_stages_gives_the_last_stage_its_fraction(settings, epochs):
    assert [stage.epoch_count for stage in build_plan(**settings).stages] == epochs


def test_single_sweep_selects_only_from_its_last_stage():
    assert [stage.is_selectable for stage in build_plan(method="asg", k=3).stages] == [0, 0, 1]


@pytest.mark.parametrize(
    ("name", "middle"),
    {
        "cosine": 0.5,
        "linear": 0.5,
        "concave": 0.75,
        "convex": 0.25,
        "exponential": 0.031623,
        "logarithm": 0.747222,
        "step": 1,
    }.items(),
)
def test_make_schedule_matches_table_two(name, middle):
    assert list(map(make_schedule(name, 10), (0, 5, 10, 11))) == pytest.approx([1, middle, 0, 0], abs=1e-6)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ("a,b;b,c", "'b' appears more than once"),
        ("a;b", "'c' is in no group"),
        ("a;b,c,d", "'d' is not a class"),
        ("a,b,c", "two or more"),
    ],
)
def test_build_plan_rejects_groups_that_are_no_partition(groups, message):
    with pytest.raises(InputError, match=f"each of the classes 'a', 'b', 'c'.*{message}"):
        build_plan(method="task-space", groups=groups)


def test_learning_rate_decay_restarts_with_each_stage_or_drops_once():
    def compute_learning_rates(**settings):
        config = resolve_config(**settings).optimizer
        return config.learning_rate * compute_learning_rate_multipliers(config, build_plan(**settings))[:, 0]

    rates = compute_learning_rates(dataset="brain", preset="paper")
    assert rates[[0, 9, 10, 49, 50]] / 1e-4 == pytest.approx([1, 1, 0.9, 0.9**4, 1])
    rates = compute_learning_rates(method="dclu", preset="paper")
    assert rates[[0, 15, 16, 49]] == pytest.approx([1e-3, 1e-3, 1e-4, 1e-4])


@pytest.mark.parametrize(("budget", "length"), [({}, 16), ({"total_epochs": 10}, 5), ({"epochs": 60}, 32)])
def test_paper_curriculum_length_follows_the_epochs(budget, length):
    plan = build_plan(
        ["benign", "normal", "malignant"],
        dataset="mias",
        preset="paper",
        method="task-space",
        schedule="step",
        **budget,
    )
    assert [plan.curriculum(epoch) for epoch in (length - 1, length)] == [1, 0]


@pytest.mark.parametrize("settings", [{"epochs": 1}, {"epochs": 4, "length": 9, "schedule": "step"}])
def test_build_plan_rejects_a_schedule_without_the_hard_task(settings):
    with pytest.raises(InputError, match="never be trained"):
        build_plan(method="task-space", groups="a;b,c", **settings)
