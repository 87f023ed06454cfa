"""validate, test and predict, and the stock callbacks that follow the validation score."""

import math

import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from torch.utils.data import DataLoader

import lgan
from tests.distributed.cases import trainer_for
from tests.habits.kinds import BATCH, KINDS, ROWS, Generator, every_kind, with_loaders

EPOCHS = {"max_steps": -1, "max_epochs": 3, "limit_train_batches": 2}


@every_kind
def test_the_best_checkpoint_scores_what_it_was_chosen_for(kind, tmp_path):
    best = ModelCheckpoint(tmp_path, monitor="val/score")
    kind.fit(callbacks=[best], **EPOCHS)
    (found,) = trainer_for().validate(kind.module(), kind.data(), best.best_model_path, False)
    assert found["val/score"] == pytest.approx(float(best.best_model_score), rel=1e-5)


@every_kind
def test_early_stopping_ends_a_fit(kind):
    stop = EarlyStopping("val/score", min_delta=1e9, patience=1)
    assert kind.fit(callbacks=[stop], **EPOCHS).global_step == 4


@with_loaders
def test_any_loader_validates_tests_and_predicts(kind):
    module, trainer = kind.fit(), trainer_for()
    (validated,), (tested,) = (
        run(module, kind.loader(1), verbose=False) for run in (trainer.validate, trainer.test)
    )
    assert 0 < validated["val/score"] == tested["test/score"]
    x, *y = kind.rows(1)
    y = y or ([module.model.measure(x)] if module.model.measure else [])
    loader = DataLoader(y[0], BATCH) if y else kind.loader(1)
    assert torch.cat(trainer.predict(module, loader)).shape == x.shape
    assert len(torch.cat(trainer.predict(module, kind.data()))) == ROWS // 10


@every_kind
def test_an_overridden_validation_step_logs_its_own_score(kind):
    def validation_step(self, batch, batch_idx):
        self.log("val/rows", float(len(batch.x)), batch_size=1)

    module = kind.module(kind.subclass(validation_step=validation_step))
    kind.fit(module, **EPOCHS)
    assert module.trainer.callback_metrics["val/rows"] == module.recipe.held_out


@pytest.mark.parametrize("objective", ["sinkhorn", "local", "energy"])
def test_the_score_is_the_energy_score_whatever_trained_the_model(objective):
    generator = Generator(1, (1,))
    generator.load_state_dict({"layer.weight": torch.ones(1, 1), "layer.bias": torch.zeros(1)})
    module = lgan.SinkhornGAN(objective, generator=generator, lr=1e-9)
    rows = DataLoader(torch.randn(20_000, 1, generator=torch.Generator().manual_seed(0)), 500)
    KINDS["sinkhorn"].fit(module, rows, max_steps=1)
    (found,) = trainer_for().validate(module, rows, verbose=False)
    # For two standard normals, E|X - Y| - E|X - X'| / 2.
    assert found["val/score"] == pytest.approx(1 / math.sqrt(math.pi), rel=0.02)


def test_predictions_follow_their_conditions():
    x = torch.randn(300, 1, generator=torch.Generator().manual_seed(0))
    module = KINDS["score"].fit(data=lgan.ArrayDataModule(5 * x + 0.01 * x.roll(1), x))
    (predicted,) = trainer_for().predict(module, DataLoader(x[:50], 50))
    torch.testing.assert_close(predicted, 5 * x[:50], atol=0.1, rtol=0)


@every_kind
def test_an_untrained_module_is_refused(kind):
    with pytest.raises(lgan.InputError, match="not trained"):
        trainer_for().validate(kind.module(), kind.data())
