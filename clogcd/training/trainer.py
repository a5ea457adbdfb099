"""Runs any plan as one `model.fit`. It never asks which method, backbone or data set it has."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np

from clogcd.callbacks import LossScheduler
from clogcd.config.schema import Config
from clogcd.curriculum.method import create_method
from clogcd.curriculum.plan import Plan, compute_image_sizes, compute_learning_rate_multipliers
from clogcd.data.arrays import ImageSource
from clogcd.metrics.calibration import Calibration, fit_calibration
from clogcd.models.classifier import Classifier, set_calibration
from clogcd.models.hardware import Hardware
from clogcd.models.keras_inference import KerasInferenceModel
from clogcd.models.predictor import Prediction, Predictor
from clogcd.training.callbacks.checkpointing import CheckpointWriter
from clogcd.training.callbacks.history import EpochTimer, HistoryRecorder, ModelSelector
from clogcd.training.callbacks.progress import ProgressLogger
from clogcd.training.callbacks.stages import StageScheduler
from clogcd.training.callbacks.validation import IterationScorer, Validator
from clogcd.training.checkpoints import CheckpointStore, TrainerState
from clogcd.training.class_metrics import ClassMetrics
from clogcd.training.data import TrainingData
from clogcd.training.data_loader import TrainingDataLoader
from clogcd.training.optimizers import build_optimizer
from clogcd.training.preconditioning import compute_preconditioners
from clogcd.training.train_functions import prepare_fit
from clogcd.training.training_model import TrainingModel
from clogcd.utils.progress import logger

GPU_CHECKPOINT_SECONDS = 60


@dataclass(frozen=True)
class TrainingResult:
    """The calibrated model that was best on validation, its validation outputs, and the trainer's state."""

    model: keras.Model
    calibration: Calibration
    predictor: Predictor
    val_prediction: Prediction
    state: TrainerState

    @property
    def val_probabilities(self) -> np.ndarray:
        return self.val_prediction.probabilities


class Trainer:
    """Builds the model, the loader and the optimizer from their sections of `config`, and composes the callbacks.

    Args:
        config: The run's settings.
        plan: The method's plan.
        data: The training and validation data.
        hardware: The device and the dtype policy.
        checkpoint_directory: Where epochs are saved. Training resumes from its last one.
        classifier: The untrained result of `build_classifier`, if the decomposition has used it.
        user_optimizer: An unbuilt optimizer that replaces the one of `config`, and the plan's learning rates.
        class_metrics: The user's metrics.
    """

    def __init__(
        self,
        config: Config,
        plan: Plan,
        data: TrainingData,
        hardware: Hardware,
        checkpoint_directory: Path,
        classifier: Classifier | None = None,
        user_optimizer: keras.Optimizer | None = None,
        class_metrics: ClassMetrics | None = None,
    ) -> None:
        self.user_optimizer, self.class_metrics = user_optimizer, class_metrics
        self.config, self.plan, self.data, self.hardware = config, plan, data, hardware
        self.method, self.checkpoints = create_method(config.curriculum), CheckpointStore(checkpoint_directory)
        augmentation, batch_size, seed = config.augmentation, config.optimizer.batch_size, config.run.seed
        self.classifier = classifier or build_classifier(config, plan, data.images.shape[1:], hardware)
        self.loader = TrainingDataLoader(data.images, augmentation, batch_size, hardware, seed, not data.read_epoch)
        self.image_sizes = compute_image_sizes(
            augmentation.start_scale, self.loader.image_size, plan.epoch_count, self.classifier.spec.stride
        )
        self.learning_rate_multipliers = compute_learning_rate_multipliers(config.optimizer, plan)
        self.model = self._compile_model()

    def train(
        self,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        history_file: Path | None = None,
        iteration_data: tuple[ImageSource, np.ndarray] | None = None,
    ) -> TrainingResult:
        """Trains the remaining epochs of the plan.

        Args:
            callbacks: The user's callbacks, which run after the trainer's.
            history_file: A CSV file that receives the history after each epoch.
            iteration_data: Images and class indices to score after each iteration.
        """
        state = self.checkpoints.state
        writer = CheckpointWriter(self.checkpoints, history_file, GPU_CHECKPOINT_SECONDS if self.hardware.is_gpu else 0)
        if initial_epoch := len(state.history):
            logger.info("Resuming after epoch %d of %d.", initial_epoch, self.plan.epoch_count)
        writer.set_model(self.model)
        writer.restore_last_epoch()
        if initial_epoch < self.plan.epoch_count:
            self.model.fit(
                prepare_fit(self.model, self.loader),
                initial_epoch=initial_epoch,
                epochs=self.plan.epoch_count,
                callbacks=[*self._build_callbacks(writer, iteration_data), *callbacks],
                shuffle=False,
                verbose=0,
            )
        if state.best is None:  # a user's callback stopped the run before a selectable epoch
            state.best = state.stage_best
        self.checkpoints.restore_variables("weights", state.best, self.model.checkpoint_variables)
        return self._export_calibrated_model()

    def predict_probabilities(self, images: ImageSource) -> np.ndarray:
        """Returns the current class probabilities of `images`, at the image size that training has reached."""
        return self.classifier.predict_probabilities(images, self.loader.image_size)

    def _compile_model(self) -> TrainingModel:
        config, classifier = self.config.optimizer, self.classifier
        logits, loss = classifier.build_logits(self.method.dropout_rate), self.method.build_loss(self.plan)
        model = TrainingModel(
            classifier.images,
            logits,
            config=config,
            export_model=classifier.export_model,
            easy_weight=getattr(loss, "easy_weight", None),
            class_metrics=self.class_metrics,
        )
        optimizer = self._build_optimizer()
        optimizer.build(model.trainable_variables)
        model.compile(optimizer, loss, auto_scale_loss=False, jit_compile=self.hardware.uses_xla)
        return model

    def _build_optimizer(self) -> keras.Optimizer:
        config, classifier, precision = self.config.optimizer, self.classifier, self.hardware.precision
        if optimizer := self.user_optimizer:
            return keras.optimizers.LossScaleOptimizer(optimizer) if precision == "mixed_float16" else optimizer
        return build_optimizer(
            config,
            self.learning_rate_multipliers,
            self.loader.step_count,
            classifier.head,
            precision,
            compute_preconditioners(classifier, self.data.images, self.image_sizes[0], config.preconditioner_rank),
            classifier.spec.get_blocks(classifier.backbone),
        )

    def _get_learning_rate(self, epoch: int) -> float:
        if self.user_optimizer:
            return float(keras.ops.convert_to_numpy(self.user_optimizer.learning_rate))
        return float(self.config.optimizer.learning_rate * self.learning_rate_multipliers[epoch].mean())

    def _build_callbacks(
        self, writer: CheckpointWriter, iteration_data: tuple[ImageSource, np.ndarray] | None
    ) -> list[keras.callbacks.Callback]:
        """In the order in which they must run."""
        config, plan, data, state, sizes = self.config, self.plan, self.data, self.checkpoints.state, self.image_sizes
        timer, schedule, predict = EpochTimer(), self.method.build_loss_schedule(plan), self.predict_probabilities
        loader, has_user_optimizer = self.loader, self.user_optimizer is not None
        val_subclasses = None if data.is_hard is None else data.get_hard_subclasses()[1]
        return [
            timer,
            *([LossScheduler(schedule)] if schedule else []),
            StageScheduler(
                self.method, plan, data, self.classifier, loader, self.checkpoints, sizes, has_user_optimizer
            ),
            Validator(predict, data.val_images, data.val_targets, self.class_metrics, val_subclasses),
            HistoryRecorder(
                plan, state, timer, self._get_learning_rate, sizes, self.hardware.precision, loader.step_count
            ),
            ModelSelector(plan, state, config.run.select_by, config.curriculum.carry, sizes),
            *([IterationScorer(predict, *iteration_data, plan, self.checkpoints)] if iteration_data else []),
            writer,
            ProgressLogger(plan, state, sizes),
        ]

    def _export_calibrated_model(self) -> TrainingResult:
        model = self.classifier.export_model()
        predictor = Predictor([KerasInferenceModel(model, self.classifier.spec.reference_layer)])
        prediction = predictor.predict_with_features(self.data.val_images)
        class_counts = None if self.config.curriculum.balance == "none" else np.bincount(self.data.targets)
        calibration = fit_calibration(prediction.probabilities, self.data.val_targets, class_counts)
        set_calibration(model, calibration)
        prediction = prediction._replace(probabilities=calibration.apply(prediction.probabilities))
        return TrainingResult(model, calibration, predictor, prediction, self.checkpoints.state)


def build_classifier(config: Config, plan: Plan, image_shape: tuple[int, ...], hardware: Hardware) -> Classifier:
    """Returns the untrained classifier for `config` and `plan`, on images of `image_shape` and on `hardware`."""
    return Classifier(
        config.model,
        image_shape,
        plan.output_classes,
        create_method(config.curriculum).build_output(),
        hardware,
        seed=config.run.seed,
        batch_size=config.optimizer.batch_size,
        has_variable_size=config.augmentation.start_scale < 1,
        uses_mirror_image=config.model.flip_average and config.augmentation.has_mirroring,
        is_preconditioned=config.optimizer.preconditioner_rank > 0,
    )
