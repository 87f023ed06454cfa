"""The second layer of every module: what a checkpoint holds, and when a run may resume from it."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from os import PathLike
from typing import Any, Self

from lightning.pytorch.strategies.launchers import _MultiProcessingLauncher

from lgan.errors import InputError, TrainingError
from lgan.model import Model
from lgan.model.files import matching
from lgan.modules.building import BuiltModule, own_hyperparameters
from lgan.modules.checkpoint_io import SafeCheckpointIO, use_safe_checkpoint_io
from lgan.modules.particle_plan import ParticlePlan
from lgan.modules.stages import Course

# Options that are read afresh at each step. The rest shaped the networks, the split or the scores.
ADJUSTABLE = (
    *("lr", "critic_lr", "batch_size", "data_batch_size", "draws", "critic_steps"),
    *("eps", "penalty", "y_penalty", "score_weight", "kernel"),
)
ADJUSTABLE_PARTICLES = ("lr",)


class SavedModule(BuiltModule):
    """Saves the chosen model under "lgan", and what resuming needs under "lgan_training"."""

    adjustable: tuple[str, ...] = ADJUSTABLE
    """The hyperparameters that may differ from those of a checkpoint."""
    course: Course
    _saved_course: dict[str, Any] | None = None
    _under_way = False
    _fingerprint: str | None = None
    _returning = False
    _set_aside: dict[str, Any] | None = None
    """The weights in training, once `stop_early` has put the finished model in their place."""

    def setup(self, stage: str) -> None:
        use_safe_checkpoint_io(self.trainer)
        if stage == "fit":
            self._check_rows()
        super().setup(stage)

    def _check_rows(self) -> None:
        fingerprint, strategy = self.data.fingerprint(), self.trainer.strategy
        if not strategy.reduce_boolean_decision(strategy.broadcast(fingerprint) == fingerprint):
            raise InputError(
                "The processes have different rows. Each runs your whole script, so seed whatever "
                "makes the data. lgan seeds a simulator's global NumPy, torch and random draws."
            )
        if self.facts and self._fingerprint not in (None, fingerprint):
            raise InputError("This module was fitted to other rows. Fit a new one to these.")
        self._fingerprint = fingerprint

    @contextmanager
    def chosen_weights(self) -> Iterator[Model]:
        """The model with the best weights so far, in place of those in training."""
        run = self.course.run if self._in_training else None
        with run.using(run.best_so_far) if run else nullcontext():
            yield self.model

    @property
    def _in_training(self) -> bool:
        return self._under_way and not self.course.finished and self._set_aside is None

    def stop_early(self) -> None:
        """Choose and calibrate the model of a fit that is cut short. All ranks must call it."""
        if self._in_training:
            self._set_aside = {k: v.to("cpu", copy=True) for k, v in self.state_dict().items()}
            with self.seeded("stop"):
                self.course.cut_short()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self.trainer.should_stop:
            self.stop_early()
        checkpoint["state_dict"] = self._set_aside or checkpoint["state_dict"]
        for name, values in checkpoint["state_dict"].items():
            if values.isnan().any():
                raise TrainingError(
                    f"{name} holds NaN at step {self.global_step}, so nothing was saved. Check "
                    "your own networks and callbacks, and resume from the last checkpoint."
                )
        checkpoint.update(self._contents())

    def _contents(self) -> dict[str, Any]:
        with self.chosen_weights() as model:
            contents = model.contents()
        training = {
            "facts": self.facts,
            "rows": self._fingerprint,
            "particle_plan": self.particle_plan and asdict(self.particle_plan),
            "course": self.course.state_dict() if self._under_way else self._saved_course,
        }
        return {"lgan": contents, "lgan_training": training}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        model, training = checkpoint["lgan"], checkpoint["lgan_training"]
        saved = own_hyperparameters(model["origin"]["hyperparameters"])
        resuming = self._trainer is not None and self._trainer.state.fn == "fit"
        if resuming:
            self._check_resume(checkpoint)
        elif self._trainer is not None and saved.keys() == own_hyperparameters(self.hparams).keys():
            self.hparams.update(saved, seed=self.hparams.seed)  # A test draws from its own seed.
        if self._trainer is None or resuming:
            _refuse_changes(own_hyperparameters(self.hparams), saved, self.adjustable)
        if not resuming:
            # Only a resumed fit wants the weights in training. All else wants the chosen ones.
            chosen = {f"model.{key}": value for key, value in model["weights"].items()}
            checkpoint["state_dict"] = {**checkpoint["state_dict"], **chosen}
        with matching("The checkpoint", type(self)):
            self._take(model, training)
            self.load_state_dict(checkpoint["state_dict"])
        if self._trainer is not None:
            self._adopt_encodings()

    def _take(self, model: dict[str, Any], training: dict[str, Any]) -> None:
        if self.particle_plan is None and training["particle_plan"]:
            self.particle_plan = ParticlePlan(**training["particle_plan"])
        self._restore(model, training["facts"])
        self._saved_course, self._fingerprint = training["course"], training["rows"]
        self._under_way, self._set_aside = False, None

    def _check_resume(self, checkpoint: dict[str, Any]) -> None:
        training, step = checkpoint["lgan_training"], checkpoint["global_step"]
        trained = checkpoint["lgan"]["origin"]["class"].rpartition(".")[2]
        if trained != type(self).__name__:
            raise InputError(f"The checkpoint is of a {trained}, not a {type(self).__name__}.")
        if "optimizer_states" not in checkpoint:
            raise InputError("The checkpoint was saved with weights only, so it can't resume.")
        if training["rows"] != self._fingerprint:
            raise InputError(
                "The checkpoint was trained on other rows. Resume with the same data, "
                "test_fraction and seed, or start a new run."
            )
        if self.particle_plan is not None:
            if training["particle_plan"] is None:
                raise InputError("The checkpoint has a fixed latent: leave ParticleLatent out.")
            plan = asdict(self.particle_plan)
            _refuse_changes(plan, training["particle_plan"], ADJUSTABLE_PARTICLES)
        earliest_end = step + (not (training["course"] or {}).get("finished"))
        if 0 <= self.trainer.max_steps < earliest_end:
            raise InputError(
                f"The checkpoint is at step {step}, so max_steps={self.trainer.max_steps} leaves "
                "nothing to train. Raise it, or use the checkpoint as it is."
            )

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | PathLike[str],
        map_location: Any = None,
        weights_only: bool | None = None,
        **changes: Any,
    ) -> Self:
        """The module with its chosen weights, on the CPU or the device `map_location`.

        It builds this class, whichever one the file names, and reads only primitives and tensors.
        """
        checkpoint = SafeCheckpointIO().load_checkpoint(checkpoint_path)
        with matching(checkpoint_path, cls):
            module = cls._construct(checkpoint["lgan"]["origin"], **changes)
        module.on_load_checkpoint(checkpoint)
        return module if map_location is None else module.to(map_location)

    # In a notebook, Lightning trains in forked processes and brings back the state dict alone. The
    # first process has built no networks to put it in, so their description travels inside it.

    def on_fit_end(self) -> None:
        self._returning = isinstance(self.trainer.strategy.launcher, _MultiProcessingLauncher)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        state = super().state_dict(*args, **kwargs)
        return {**state, **self._contents()} if self._returning else state

    def load_state_dict(self, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        if "lgan" in state_dict:
            state_dict = dict(state_dict)
            self._take(state_dict.pop("lgan"), state_dict.pop("lgan_training"))
        return super().load_state_dict(state_dict, *args, **kwargs)


def _refuse_changes(
    given: dict[str, Any], saved: dict[str, Any], adjustable: tuple[str, ...]
) -> None:
    def plain(value: Any) -> Any:  # A YAML file gives a list for a tuple.
        return list(value) if isinstance(value, tuple) else value

    for name, value in given.items():
        if name in saved and name not in adjustable and plain(value) != plain(saved[name]):
            raise InputError(
                f"{name} is {value!r}, but the checkpoint was trained with {saved[name]!r}, and it "
                "can't change. Keep that value, or start a new run."
            )
