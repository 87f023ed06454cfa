import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import lgan
from lgan.model.storage import read_file, write_file

IMAGES = np.random.default_rng(0).integers(0, 256, (24, 8, 8), dtype=np.uint8)
SMALL = "--model.width 4 --model.batch_size 4 --test_fraction 0"


@pytest.fixture
def pets():
    for at, image in enumerate(IMAGES):
        path = Path("pets", ("cat", "dog")[at % 2], f"{at}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)


def weights(folder):
    return torch.cat([v.flatten().float() for v in lgan.load(folder).generator.parameters()])


def test_a_folder_trains_by_class_and_samples_to_every_form(pets, fit, lgan_command):
    assert "Trained ImageGAN" in fit(f"pets {SMALL}").out
    lgan_command("sample run -n 3 --given dog cat --seed 0 --out a.npy")
    lgan_command("sample run -n 3 --given dog,cat --seed 0 --out out/")
    for _ in range(2):
        lgan_command("sample run -n 3 --given dog cat --seed 0 --out grid.png")
    expected = np.rint(255 * lgan.load("run").sample(3, ["dog", "cat"], seed=0))
    assert (np.rint(255 * np.load("a.npy")) == expected).all()
    assert (np.asarray(Image.open("out/cat/5.png")) == expected[1, 2, 0]).all()
    assert (np.asarray(Image.open("grid.png"))[10:, 20:] == expected[1, 2, 0]).all()
    lgan_command("sample run -n 5 --out all.npy")
    assert np.load("all.npy").shape == (5, 1, 8, 8)

    shutil.copy("pets/cat/0.png", "mine.png")
    for out in ("mine.png", "out/", "pets/new/", "pets/cat/0.png"):
        lgan_command(f"sample run -n 1 --out {out}", 2)
    assert Path("mine.png").read_bytes() == Path("pets/cat/0.png").read_bytes()
    assert "'dog'" in lgan_command("sample run -n 1 --given dgo --out b.npy", 2).err
    assert "run folder" in lgan_command("fit run", 2).err
    assert ".png" in lgan_command("sample run -n 1 --out grid.jpg", 2).err
    assert "1 sample to" in lgan_command("sample run -n 1 --given dog --out b.npy").out

    Path("pets").rename("moved")
    lgan_command("fit --resume run --data.images moved --trainer.max_steps 5")
    Image.fromarray(IMAGES[1]).save("moved/cat/0.png")
    assert "has changed" in lgan_command("fit --resume run --trainer.max_steps 6", 2).err


def test_an_archive_is_tested_from_its_checkpoint(fit, lgan_command):
    np.savez("set.npz", images=np.tile(IMAGES, (3, 1, 1)), labels=np.arange(72) % 2)
    fit("set.npz --labels false --size 6 --model.width 4 --model.batch_size 4")
    lgan_command("sample run -n 2 --out a.npy")
    assert (np.load("a.npy").shape, np.load("a.npy").dtype) == ((2, 1, 6, 6), np.uint8)
    shutil.copy("run/checkpoints/last.ckpt", "copy.ckpt")
    verdict = json.loads(Path("run/test.json").read_text())["verdict"]
    assert lgan_command("test --ckpt_path copy.ckpt").out.splitlines() == verdict
    contents = read_file("copy.ckpt")
    contents["lgan_run"]["data"]["init_args"]["images"] = "{class_path: collections.Counter}"
    write_file(contents, "copy.ckpt")
    assert "If you trust it" in lgan_command("test --ckpt_path copy.ckpt", 2).err


def test_an_inverse_problem_takes_image_files(pets, fit, lgan_command):
    fit(f"pets --model InverseGAN --model.operator lgan.operators.Inpainting {SMALL}")
    lgan_command("sample run -n 2 --given pets/cat/0.png pets/cat/2.png --measure --out a.npy")
    samples = np.load("a.npy")
    assert samples.shape == (2, 2, 1, 8, 8)
    assert np.isclose(samples[1, 0, 0], IMAGES[2] / 255, atol=1e-5).mean() > 0.4
    Image.fromarray(IMAGES[0]).resize((9, 9)).save("large.png")
    command = "sample run -n 1 --given large.png --measure --out b.png"
    assert "large.png is 9 high" in lgan_command(command, 2).err
    lgan_command(f"{command} --resize")


def test_a_dataset_from_python_is_kept_for_the_commands(no_pictures, lgan_command):
    dataset = [(Image.fromarray(image), at % 2) for at, image in enumerate(IMAGES)]
    options = {"max_steps": 3, "wandb": "off", "enable_progress_bar": False}
    module = lgan.ImageGAN(width=4, batch_size=4)
    model = lgan.fit(dataset, model=module, run_dir="run", **options)
    assert model.sample(1, given=[1]).shape == (1, 1, 1, 8, 8)
    lgan_command("fit --config run/config.yaml --run_dir again")
    assert torch.equal(weights("run"), weights("again"))
    lgan_command("fit --resume run --trainer.max_steps 4")
