"""What the report holds, and in which order."""

from collections.abc import Iterator
from contextlib import nullcontext
from os import PathLike
from pathlib import Path

from matplotlib.figure import Figure

from lgan import figures
from lgan.atomic import replacing
from lgan.data import DataModule
from lgan.errors import InputError
from lgan.figures.latents import has_telling_latent
from lgan.metrics.held_out import is_image_posterior, makes_images
from lgan.model import Model
from lgan.modules import BaseGAN
from lgan.report import markup
from lgan.report.baselines import fit_baseline
from lgan.report.scores import judgement

MOST_COLUMN_LINES = 60
NOT_JUDGED = (
    "No rows were held out, so the model can't be judged. The figures use its training rows. "
    "Fit it with a test_fraction above 0 for a verdict."
)
CAPTIONS = {
    "Images": "All are on the same scale. A sample that matches its nearest training image in "
    "every detail is a copy.",
    "Posteriors": "Samples should differ where the condition leaves the image open. The standard "
    "deviation and the absolute error share a scale, and should be large in the same places.",
    "Data and samples": "Both are on the same scales.",
    "Predictions": "Nine in ten true values should lie inside the 90% intervals.",
    "Calibration": "A calibrated model follows the dashed lines. Coverage below its line, or ranks "
    "piled at both ends, mean intervals that are too narrow.",
    "Columns": "The share of training rows, and of samples, at each value.",
    "Pixel values": "The share of real pixels, and of generated ones, at each value.",
    "Pairs of columns": "Categories are spread out so that their counts show.",
    "Copying": "Samples should be as far from the training rows as held-out rows are. A curve well "
    "to the left means memorising (or blur, in images), and one to the right a loose fit.",
    "Latent": "What the generator turns into samples.",
    "Training": "val/ are scores on validation rows, where lower is better. val/score compares "
    "any two models of these rows. The others are each phase's own.",
}


def write_report(
    module_or_model: BaseGAN | Model,
    datamodule: DataModule,
    metrics_csv: str | PathLike[str] | None,
    out: str | PathLike[str],
    seed: int | None = None,
) -> Path:
    """Write one self-contained HTML page, verdict first, and return its path.

    Args:
        module_or_model: What was trained.
        datamodule: The data that it was trained on, with the same split.
        metrics_csv: The run's log, for training curves.
        out: The page's path.
        seed: Seeds the samples. By default that of training, which gives the verdict of the test.
    """
    trained = module_or_model
    with nullcontext(trained) if isinstance(trained, Model) else trained.chosen_weights() as model:
        data = datamodule.seen_by(model)
        _check_rows(data, model)
        seed = model.origin.get("recipe", {}).get("seed", 0) if seed is None else seed
        text = markup.page("lgan report", _parts(model, data, metrics_csv, seed))
    with replacing(out) as file:
        file.write(text.encode())
    return Path(out).expanduser()


def _check_rows(data: DataModule, model: Model) -> None:
    trained_on = model.origin.get("recipe", {}).get("rows", len(data.train.x))
    if trained_on != len(data.train.x):
        raise InputError(
            f"The model trained on {trained_on:,} rows but this data has {len(data.train.x):,} to "
            "train on, so its held-out rows may not be unseen. Pass the DataModule of the fit."
        )


def _parts(
    model: Model, data: DataModule, metrics_csv: str | PathLike[str] | None, seed: int
) -> Iterator[str]:
    curves = None if metrics_csv is None else figures.training_curves(metrics_csv)
    rows = data.split_in_words()
    columns = [line for line in data.summary() if line != rows]
    name = model.origin.get("class", "Model").rpartition(".")[2]
    yield markup.paragraph(f"{name}. {rows}.")
    baseline = fit_baseline(data) if len(data.test.x) else None
    if baseline is None:
        yield markup.bullets([NOT_JUDGED], "verdict")
    else:
        yield from judgement(model, baseline, data, seed)

    drawn = _figures(model, data, baseline, seed) | {"Training": curves}
    for title, caption in CAPTIONS.items():
        yield markup.illustration(title, caption, drawn.get(title))

    more = len(columns) - MOST_COLUMN_LINES
    yield markup.heading(f"How the {'images' if makes_images(model) else 'columns'} were read")
    yield markup.bullets(columns[:MOST_COLUMN_LINES] + [f"and {more:,} more"] * (more > 0))


def _figures(
    model: Model, data: DataModule, baseline: Model | None, seed: int
) -> dict[str, Figure | None]:
    drawn: dict[str, Figure | None] = {}
    if makes_images(model):
        title = "Posteriors" if is_image_posterior(model, data) else "Images"
        drawn[title] = figures.overview(model, data, seed)
        drawn["Pixel values"] = figures.marginals(model, data, seed)
    else:
        drawn["Columns"] = figures.marginals(model, data, seed)
        drawn["Pairs of columns"] = figures.pairs(model, data, seed)
        if model.conditional:
            drawn["Predictions"] = figures.predictions(model, data, seed)
        elif len(model.x_encoding.names) > 1:
            drawn["Data and samples"] = figures.samples(model, data, seed)
    if has_telling_latent(model):
        drawn["Latent"] = figures.latent(model, data, seed)
    if baseline is not None and model.conditional and not data.classes:
        drawn["Calibration"] = figures.calibration(model, data, seed, baseline)
    elif baseline is not None:
        drawn["Copying"] = figures.copying(model, data, seed)
    return drawn
