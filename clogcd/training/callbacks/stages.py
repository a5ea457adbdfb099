"""Moves one `fit` through the stages of a plan."""

from collections.abc import Sequence
from dataclasses import dataclass

import keras
import numpy as np

from clogcd.callbacks.granularity_scheduler import GranularityScheduler, reset_momentum
from clogcd.curriculum.method import CurriculumMethod
from clogcd.curriculum.plan import Plan
from clogcd.data.arrays import ImageSource
from clogcd.models.classifier import Classifier
from clogcd.models.head import Head
from clogcd.training.checkpoints import CheckpointStore
from clogcd.training.data import TrainingData
from clogcd.training.data_loader import TrainingDataLoader
from clogcd.training.optimizers import get_inner_optimizer, reset_optimizer


@dataclass
class _ClassifierProbe:
    classifier: Classifier
    images: ImageSource
    image_size: tuple[int, ...]

    def compute_features(self) -> np.ndarray:
        return self.classifier.feature_extractor.compute_features(self.images, self.image_size)

    def get_head_weights(self) -> list[np.ndarray]:
        return self.classifier.head.get_dense_weights()


@dataclass(eq=False)
class StageScheduler(GranularityScheduler):
    """Runs the plan of any method. It adds `carry`, and gives the loader each epoch's size, labels and samples."""

    method: CurriculumMethod
    plan: Plan
    data: TrainingData
    classifier: Classifier
    loader: TrainingDataLoader
    checkpoints: CheckpointStore
    image_sizes: Sequence[tuple[int, ...]]
    has_user_optimizer: bool = False

    def __post_init__(self) -> None:
        super().__init__(seed=self.loader.seed)
        self.config = self.method.config

    def on_epoch_begin(self, epoch: int, logs: dict | None = None) -> None:
        self.loader.image_size = self.image_sizes[epoch]
        super().on_epoch_begin(epoch, logs)
        self.loader.images, targets, labels = self.data.draw_epoch(epoch, self.level, self.plan.max_level)
        if self.config.balance == "subclasses":
            targets, _ = self.data.get_hard_subclasses()
        probe = _ClassifierProbe(self.classifier, self.loader.images, self.loader.image_size)
        self.loader.set_epoch(epoch, self.method.sample_epoch(epoch, targets, probe, self.rng), labels)
        if not self.has_user_optimizer:  # float16 skips steps, and the plan's learning rate follows their count
            get_inner_optimizer(self.model.optimizer).iterations.assign(epoch * self.loader.step_count)

    @property
    def head(self) -> Head:
        return self.classifier.head

    def build_plan(self) -> Plan:
        return self.plan

    def start_stage(self, head_level: int) -> None:
        state = self.checkpoints.state
        if self.stage_index and state.stage_best != len(state.history) - 1:
            self.checkpoints.restore_variables("weights", state.stage_best, self.model.checkpoint_variables)
        state.stage_best = None
        super().start_stage(head_level)

    def get_head_level(self, epoch: int) -> int:
        return self.plan.stages[self.plan.timeline[max(epoch - 1, 0)][0]].level

    def get_labels(self, level: int) -> np.ndarray:
        return self.data.get_labels(level, self.plan.max_level)

    def finish_swap(self) -> None:
        """With `carry="last"`, the backbone keeps its momentum."""
        head_only = self.config.carry == "last"
        if self.has_user_optimizer:
            owner: keras.Layer = self.head if head_only else self.model
            reset_momentum(self.model.optimizer, owner.trainable_weights)
        else:
            reset_optimizer(self.model.optimizer, head_only)
