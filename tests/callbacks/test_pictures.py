import json
import struct
import sys

import numpy as np
import pytest
import torch
import wandb
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import WandbLogger
from PIL import Image
from wandb.proto.wandb_internal_pb2 import Record

from lgan.callbacks import ParticleLatent, Pictures, pictures
from lgan.data import ArrayDataModule, ImageDataModule
from lgan.modules import InverseGAN, SinkhornGAN
from lgan.operators import Inpainting

POINTS = np.random.default_rng(0).normal([100, 0, -7], 1, (60, 3))


def trainer(callbacks, logger, steps):
    return Trainer(
        max_steps=steps,
        callbacks=callbacks,
        logger=logger,
        accelerator="cpu",
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


def train(*callbacks, logger=False):
    module = SinkhornGAN(widths=[8], batch_size=32)
    trainer([ParticleLatent(count=3), *callbacks], logger, 9).fit(module, ArrayDataModule(POINTS))
    return module.state_dict(), torch.get_rng_state()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WANDB_MODE", "offline")
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        for name in ("CACHE", "CONFIG", "DATA"):
            patch.setenv(f"WANDB_{name}_DIR", str(folder))
        patch.setattr(pictures, "FIRST_STEP", 3)
        patch.setattr(pictures, "TIME_SHARE", 1.0)
        patch.setitem(sys.modules, "matplotlib.pyplot", None)  # Importing it now fails.
        try:
            trained = train(
                Pictures(folder / "new", wandb_data=True),
                logger=WandbLogger(save_dir=folder, offline=True),
            )
            wandb.finish()
            images = ImageDataModule(np.random.default_rng(0).random((30, 1, 8, 8)))
            logger = WandbLogger(save_dir=folder / "images", offline=True)
            drawing = Pictures(folder / "images", wandb_data=True)
            trainer([drawing], logger, 2).fit(InverseGAN(Inpainting()), images)
        finally:
            wandb.finish()  # Or a later fit would adopt the run.
            wandb.teardown()
    return folder, *trained


def payloads(log):
    """The records of a run's file, which is a LevelDB log after a header of seven bytes."""
    at, payload = 7, b""
    while at + 7 <= len(log):
        _, size, kind = struct.unpack_from("<IHB", log, at)
        payload += log[at + 7 : at + 7 + size]
        if kind in (1, 4):  # A whole record, or its last part.
            yield payload
            payload = b""
        at += 7 + size
        if (padding := -at % 2**15) < 7:
            at += padding


def history(folder):
    log = next(folder.glob("wandb/offline-run-*/*.wandb")).read_bytes()
    records = map(Record.FromString, payloads(log))
    return [
        {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}
        for items in (record.history.item for record in records)
    ]


def test_the_picture_is_written(run):
    colours = Image.open(run[0] / "new" / "samples.png").convert("RGB").getcolors(10**6)
    assert len(colours) > 100


def test_drawing_changes_neither_the_run_nor_the_random_state(run):
    weights, state = train()
    assert all(torch.equal(weights[name], value) for name, value in run[1].items())
    assert torch.equal(state, run[2])


def test_wandb_gets_pictures_and_clouds_over_time(run):
    rows = [row for row in history(run[0]) if "pictures/samples.path" in row]
    files = next(run[0].glob("wandb/offline-run-*/files"))
    assert [row["trainer/global_step"] for row in rows] == [3, 6, 9]
    for name in ("samples", "latent"):
        assert Image.open(files / rows[0][f"pictures/{name}.path"]).width > 400
    cloud = np.array(json.loads((files / rows[-1]["clouds/samples.path"]).read_text()))
    assert np.allclose(cloud.mean(0), POINTS.mean(0), atol=0.5)


def test_an_image_posterior_goes_to_the_folder_and_to_wandb(run):
    folder = run[0] / "images"
    (row,) = [row for row in history(folder) if "pictures/samples.path" in row]
    logged = next(folder.glob("wandb/offline-run-*/files")) / row["pictures/samples.path"]
    assert np.array_equal(Image.open(logged), Image.open(folder / "samples.png"))
    assert "pictures/latent.path" not in row
