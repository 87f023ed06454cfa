import errno
import json
import os
import sys
import zipfile
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from lgan.errors import InputError
from lgan.model import load
from lgan.model.storage import FORMAT, read_file, write_file
from lgan.modules import ConditionalWGAN, SinkhornGAN
from tests.model.make_fixtures import FIXTURES, MODULES, data_for, samples_of, trainer_to

CHECKPOINT = FIXTURES / "format-1" / "SinkhornGAN.ckpt"
MODEL = CHECKPOINT.with_suffix(".lgan")
READERS = {
    "load": load,
    "load_from_checkpoint": SinkhornGAN.load_from_checkpoint,
    "fit": lambda path: trainer_to(5).fit(
        SinkhornGAN(**MODULES[SinkhornGAN]), data_for(SinkhornGAN), ckpt_path=path
    ),
}


@pytest.mark.parametrize("kind", MODULES)
@pytest.mark.parametrize("folder", sorted(FIXTURES.iterdir()), ids=lambda folder: folder.name)
def test_files_of_every_released_format_still_open(folder, kind):
    expected = json.loads((folder / "samples.json").read_text())[kind.__name__]
    checkpoint = folder / f"{kind.__name__}.ckpt"
    module = kind.load_from_checkpoint(checkpoint)
    for model in (load(checkpoint), load(checkpoint.with_suffix(".lgan")), module):
        np.testing.assert_allclose(samples_of(model, kind), expected, rtol=1e-4, atol=1e-4)
    trainer_to(6).fit(module, data_for(kind), ckpt_path=checkpoint)
    assert module.global_step == 6


def newer(path):
    contents = read_file(CHECKPOINT)
    contents["lgan"]["format"] = FORMAT + 1
    write_file(contents, path)


def other_archive(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("notes.txt", "no model")


BAD_FILES = {
    "missing": (lambda path: None, "no model at"),
    "empty folder": (lambda path: path.mkdir(), "no model at"),
    "empty": (lambda path: path.touch(), "truncated"),
    "cut": (lambda path: path.write_bytes(CHECKPOINT.read_bytes()[:-100]), "truncated"),
    "text": (lambda path: path.write_text("a,b\n1,2\n"), "not an lgan"),
    "archive": (other_archive, "not an lgan"),
    "tensor": (lambda path: torch.save(torch.ones(2), path), "not an lgan"),
    "other checkpoint": (lambda path: torch.save({"state_dict": {}}, path), "not an lgan"),
    "newer": (newer, "Upgrade lgan"),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_gets_one_clear_line(name, reader, tmp_path):
    make, message = BAD_FILES[name]
    make(tmp_path / "file.ckpt")
    with pytest.raises(InputError, match=message) as error:
        READERS[reader](tmp_path / "file.ckpt")
    assert "\n" not in str(error.value)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.integers(0, 10**6), st.integers(0, 7))
def test_a_flipped_bit_is_refused_or_changes_nothing(tmp_path_factory, place, bit):
    damaged, path = bytearray(MODEL.read_bytes()), tmp_path_factory.getbasetemp() / "flipped"
    damaged[place * 7919 % len(damaged)] ^= 1 << bit
    path.write_bytes(damaged)
    try:
        model = load(path)
    except InputError:
        return
    assert (model.sample(5, seed=0) == load(MODEL).sample(5, seed=0)).all()


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("reader", READERS)
def test_a_file_runs_no_code(reader, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    torch.save(read_file(CHECKPOINT) | {"extra": MakesFolder(tmp_path / "ran")}, tmp_path / "file")
    with pytest.raises(InputError, match="Python objects"):
        READERS[reader](tmp_path / "file")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("reader", READERS)
def test_a_file_imports_nothing_that_it_names(reader, tmp_path, monkeypatch):
    (tmp_path / "named_by_file.py").write_text("class SinkhornGAN: pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    contents, name = read_file(CHECKPOINT), "named_by_file.SinkhornGAN"
    origin = contents["lgan"]["origin"]
    origin["class"] = name
    for hyperparameters in (contents["hyper_parameters"], origin["hyperparameters"]):
        hyperparameters.update(_instantiator=name, _class_path=name)
    write_file(contents, tmp_path / "file")
    READERS[reader](tmp_path / "file")
    assert "named_by_file" not in sys.modules


def test_a_part_that_is_not_lgans_is_refused(tmp_path):
    contents = read_file(MODEL)
    contents["lgan"]["generator"]["class"] = "torch.nn.Linear"
    write_file(contents, tmp_path / "file")
    with pytest.raises(InputError, match="damaged"):
        load(tmp_path / "file")


@pytest.mark.parametrize("reader", READERS)
def test_a_checkpoint_of_gpu_tensors_opens_on_a_cpu(reader, tmp_path, monkeypatch):
    contents = read_file(CHECKPOINT)
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda _: "cuda:7")
        torch.save(contents, tmp_path / "file")
    assert b"cuda:7" in (tmp_path / "file").read_bytes()
    READERS[reader](tmp_path / "file")
    assert (load(tmp_path / "file").sample(3, seed=0) == load(MODEL).sample(3, seed=0)).all()


class OwnGenerator(SinkhornGAN):
    def build_generator(self):
        return nn.Linear(self.latent_dim, 2)


def test_a_users_own_networks_load_once_the_user_names_their_class(tmp_path):
    module, path = OwnGenerator(batch_size=8, eps=1.0), tmp_path / "own.lgan"
    trainer_to(1).fit(module, data_for(SinkhornGAN))
    module.model.save(path)
    for named in (OwnGenerator, f"{__name__}.OwnGenerator"):
        assert (load(path, module=named).sample(3, seed=0) == module.sample(3, seed=0)).all()
    refusals = {
        None: "module=OwnGenerator",
        SinkhornGAN: "doesn't fit SinkhornGAN",
        ConditionalWGAN: "doesn't fit ConditionalWGAN",
        "absent_package.Own": "Can't import",
        "fractions.Fraction": "must be a class such as",
    }
    for named, message in refusals.items():
        with pytest.raises(InputError, match=message):
            load(path, module=named)


def test_options_from_numpy_are_saved_as_plain_numbers(tmp_path):
    module = SinkhornGAN(batch_size=8, eps=np.float64(1), widths=[np.int64(4)])
    trainer_to(1).fit(module, data_for(SinkhornGAN))
    module.trainer.save_checkpoint(tmp_path / "file")
    assert SinkhornGAN.load_from_checkpoint(tmp_path / "file").hparams == module.hparams


def test_a_model_file_is_no_checkpoint_and_a_url_no_file():
    with pytest.raises(InputError, match="no training state"):
        SinkhornGAN.load_from_checkpoint(MODEL)
    with pytest.raises(InputError, match="local files"):
        load("memory://model.lgan")


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    contents, path = read_file(MODEL), tmp_path / "file"
    path.write_text("old")
    with pytest.raises(InputError, match=r"would not load again.*Fraction"):
        write_file(contents | {"ratio": Fraction(1, 3)}, path)
    with pytest.raises(InputError, match="can't be written"):
        write_file(contents, path / "inside a file")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match="No space left"):
        write_file(contents, path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
