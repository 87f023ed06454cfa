from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from lgan import figures
from lgan.data import ArrayDataModule
from lgan.errors import InputError
from lgan.figures.style import render
from lgan.report import fit_baseline

RNG = np.random.default_rng(0)


def fitted(*arguments, **options):
    data = ArrayDataModule(*arguments, **options)
    data.setup()
    return fit_baseline(data), data


def texts(figure):
    return {element.text for element in ElementTree.fromstring(render(figure, "svg")).iter()}


@pytest.mark.parametrize(
    ("shape", "kinds"),
    [
        ((), ["rectilinear"] * 2),
        ((2,), ["rectilinear"] * 3),
        ((3,), ["3d"] * 3),
        ((30,), ["rectilinear"] * 6),
        ((3, 6, 6), ["rectilinear"] * 3),
    ],
)
def test_the_overview_suits_the_shape_of_a_row(shape, kinds):
    figure = figures.overview(*fitted(RNG.normal(size=(40, *shape))))
    assert [axes.name for axes in figure.axes] == kinds
    assert bool(figure.axes[0].images) == (len(shape) == 3)


def test_names_and_categories_stay_text():
    names = ["<script>", "$x_{$", r"a\$b$", "重さ"]
    table = pd.DataFrame(RNG.normal(size=(60, 4)), columns=names)
    table["kind"] = RNG.choice(["$\\frac$", "_b"], 60)
    assert {*names, "$\\frac$", "_b"} <= texts(figures.marginals(*fitted(table)))
    conditional = fitted(table, target=["$x_{$", "kind"])
    assert {"$x_{$", "$\\frac$"} <= texts(figures.predictions(*conditional))


def test_a_wide_table_shows_its_worst_column_and_strongest_pair():
    x = RNG.normal(size=(1500, 40))
    x[:, 37] = np.sign(x[:, 37]) + 0.1 * x[:, 37]
    x[:, 30] = x[:, 20] + 0.1 * x[:, 30]
    model, data = fitted(x)
    labels = [axes.get_xlabel() for axes in figures.marginals(model, data).axes]
    assert len(labels) == 24
    assert "x37" in labels
    pairs = [(axes.get_xlabel(), axes.get_ylabel()) for axes in figures.pairs(model, data).axes]
    assert ("x20", "x30") in pairs


def test_one_wild_value_does_not_flatten_a_marginal():
    (axes,) = figures.marginals(*fitted(np.r_[RNG.normal(size=500), 1e9], test_fraction=0)).axes
    assert axes.get_xlim()[1] < 20


def test_a_true_model_has_its_bands_and_calibration_on_the_truth():
    y = RNG.normal(size=3000)
    model, data = fitted(3 * y + RNG.normal(size=3000), y, test_fraction=0.3)
    along, median = figures.predictions(model, data).axes[0].lines[0].get_data()
    assert np.abs(median - 3 * along).mean() < 0.1
    levels, inside = figures.calibration(model, data).axes[0].lines[0].get_data()
    assert np.abs(inside - levels).max() < 0.06


def test_each_stage_has_its_curve_and_a_resume_replaces_steps(tmp_path):
    log = tmp_path / "metrics.csv"
    log.write_text("step,train/loss,val/a,val/b,test/c\n1,5,,1,\n2,4,,2,\n2,3,,,\n3,,7,,1\n")
    panels = figures.training_curves(log).axes
    assert [axes.get_title() for axes in panels] == ["val/b", "val/a", "train/loss"]
    assert panels[2].lines[0].get_xydata().tolist() == [[1, 5], [2, 3]]
    with pytest.raises(InputError, match="can't be read"):
        figures.training_curves(tmp_path / "absent.csv")


def test_a_corner_plot_shows_one_posterior_and_a_truth_far_from_it():
    y = RNG.normal(size=(500, 1))
    model, _ = fitted(y * [1, -2, 0] + RNG.normal(0, 0.1, (500, 3)), y)
    figure = figures.corner(model, [[1.0]], ["x0", "x1"], truth=[1, 5])
    first, pair, second = figure.axes
    assert (pair.get_xlabel(), pair.get_ylabel()) == ("x0", "x1")
    np.testing.assert_allclose(pair.lines[0].get_xydata().mean(0), [1, -2], atol=0.05)
    assert pair.get_xlim() == first.get_xlim()
    assert pair.get_ylim()[1] == second.get_xlim()[1] > 5
    assert len(figures.corner(model, [[1.0]]).axes) == 6
    for options, message in (
        ({"given": [[0.0], [1.0]]}, "one condition"),
        ({"given": [[0.0]], "columns": ["x9"]}, "no column 'x9'"),
        ({"given": [[0.0]], "truth": [1]}, "needs 3 values"),
    ):
        with pytest.raises(InputError, match=message):
            figures.corner(model, **options)
