"""Options about files are refused where there is no such file."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from lgan.cli import sampling
from lgan.cli.arguments import Arguments
from lgan.cli.sources import add_source
from lgan.encoding import fit_encoding
from lgan.errors import InputError

TABLE = fit_encoding(pd.DataFrame({"dose": [1.5, 2.5]}), given=True)
LABELS = fit_encoding(np.array(["a", "b"]), given=True)


@pytest.mark.parametrize(
    ("y", "words", "message"),
    [
        (None, "--separator semicolon", "--separator would have no effect.*no --given"),
        (None, "--resize", "--resize would have no effect"),
        (TABLE, "--given dose=2 --decimal ,", "--decimal would have no effect.*values"),
        (TABLE, "--given doses.csv --resize", "--resize would have no effect.*no image files"),
        (LABELS, "--given a --header false", "--header would have no effect.*labels"),
        (LABELS, "--given a --no-independent", "without conditions"),
    ],
)
def test_sample(tmp_path, monkeypatch, y, words, message):
    model = SimpleNamespace(x_encoding=TABLE, y_encoding=y, measure=None)
    monkeypatch.setattr(sampling, "_load", lambda _: model)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        sampling.sample(["model.pt", "-n", "1", "--out", "s.csv", *words.split()])


@pytest.mark.parametrize("option", ["--sheet", "--array"])
def test_fit_on_a_folder_of_images(tmp_path, option):
    with pytest.raises(InputError, match=f"{option} has no meaning for the images"):
        add_source(Arguments.split([option, "a"]), tmp_path)
