import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from lgan.data import ArrayDataModule, ImageDataModule
from lgan.errors import InputError

IMAGES = np.random.default_rng(0).integers(0, 256, (24, 8, 10), dtype=np.uint8)
IMAGES[:, 0, 0] = range(24)  # Each image carries its number.


def numbers(rows, white=1):
    return np.rint(np.asarray(rows)[:, 0, 0, 0] * white).astype(int)


def ready(*arguments, **options):
    data = ImageDataModule(*arguments, **options)
    data.setup()
    return data


def write(root, name_of, images=IMAGES):
    for at, image in enumerate(images):
        path = root / name_of(at)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return root


def test_lazy_rows_index_as_a_tensor_does():
    lazy, eager = ready(IMAGES), ArrayDataModule(IMAGES[:, None])
    eager.setup()
    assert lazy.train.x.shape == eager.train.x.shape
    tensors = map(torch.tensor, ([[1, 1], [7, 0]], [2], 2))
    for index in (3, -1, slice(2, 9, 3), slice(0), *tensors):
        assert torch.equal(lazy.train.x[index], eager.train.x[index])
    with pytest.raises(IndexError):
        lazy.train.x[22]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_archive_gives_its_images_and_labels(tmp_path, save):
    colour = np.stack([IMAGES, IMAGES // 2, IMAGES // 3], -1)
    save(tmp_path / "a.npz", ids=np.arange(24), x=np.asfortranarray(colour), y=np.arange(24) % 3)
    data = ready(tmp_path / "a.npz")
    rows = data.raw_train.x[:]
    assert (rows == np.moveaxis(colour, 3, 1)[numbers(rows)]).all()
    assert data.train.y.shape == (22, data.classes)
    assert (data.train.y.argmax(1).numpy() == numbers(rows) % 3).all()
    assert ready(tmp_path / "a.npz", labels=False).y_encoding is None
    assert ready(tmp_path / "a.npz", given="ids").classes == 24


def test_bad_arrays(tmp_path):
    broken = IMAGES.astype(float)
    broken[17, 2, 2] = np.nan
    with pytest.raises(InputError, match=r"Row 17 .* NaN"):
        ready(broken)
    with pytest.raises(InputError, match=r"24 rows but its condition has 5"):
        ready(IMAGES, np.arange(5))
    np.savez(tmp_path / "a.npz", x_train=IMAGES, x_test=IMAGES[:5])
    with pytest.raises(InputError, match="set array to one of 'x_train', 'x_test'"):
        ready(tmp_path / "a.npz")
    np.save(tmp_path / "a.npy", IMAGES)
    (tmp_path / "a.npy").write_bytes((tmp_path / "a.npy").read_bytes()[:-9])
    with pytest.raises(InputError, match=r"a\.npy is damaged or cut short"):
        ready(tmp_path / "a.npy")


def test_memory_does_not_grow_with_a_mapped_file(tmp_path):
    peaks = []
    for count in (1000, 8000):
        np.lib.format.open_memmap(tmp_path / f"{count}.npy", "w+", np.uint8, (count, 1, 64, 64))
        tracemalloc.start()
        data = ready(tmp_path / f"{count}.npy")
        data.fingerprint(), data.batch(0)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.parametrize(
    ("given", "shape"),
    [(np.ones((24, 3)), (3,)), (np.ones((24, 5, 2)), (5, 2)), (IMAGES / 9, (1, 4, 4))],
)
def test_conditions_may_be_vectors_sets_or_images(given, shape):
    data = ready(IMAGES, given, size=4)
    assert (data.classes, data.batch(0).y.shape[1:]) == (0, shape)


def test_a_folder_as_people_keep_it(tmp_path):
    write(
        tmp_path, lambda at: f"unzipped/{('cat', 'dog')[at % 2]}/{at}.{('png', 'PNG')[at % 3 > 1]}"
    )
    Image.fromarray(np.dstack([IMAGES[0], IMAGES[1], IMAGES[2]])).save(
        tmp_path / "unzipped/cat/0.png"
    )
    for name in (".DS_Store", "unzipped/cat/._0.png", "unzipped/dog/Thumbs.db", "README.md"):
        (tmp_path / name).write_text("not an image")
    write(tmp_path, lambda at: f"{('__MACOSX', '.ipynb_checkpoints', 'run')[at]}/a.png", IMAGES[:3])
    (tmp_path / "run/run.json").write_text("{}")
    (tmp_path / "unzipped/cat/loop").symlink_to(tmp_path)
    data = ready(tmp_path, test_fraction=0)
    rows = data.raw_train.x[:]
    assert (rows.shape, rows.dtype) == ((24, 3, 8, 10), np.float32)
    np.testing.assert_allclose(rows[:, 0], IMAGES[numbers(rows, 255)] / 255, atol=1e-7)
    assert data.raw_train.y.tolist() == [("cat", "dog")[at % 2] for at in numbers(rows, 255)]
    assert (data.x_encoding.low, data.x_encoding.high) == (0, 1)
    assert "Left out: 1 other file(s), such as README.md" in data.summary()


@pytest.mark.parametrize(
    ("folders", "classes", "test"),
    [
        (["train", "val", "Test"], [], [2]),
        (["train", "validation"], [], [1]),
        (["train/a", "train/b", "test/a", "test/b"], ["a", "b"], [2, 3]),
        (["a/train", "b/train", "a/test"], ["a", "b"], [2]),
        (["train/a", "train/b", "test"], ["a", "b"], []),
        (["bus", "train"], ["bus", "train"], []),
        (["train/bus", "train/train", "val/train"], ["bus", "train"], [2]),
        (["only"], [], []),
    ],
)
def test_splits_are_not_classes(tmp_path, folders, classes, test):
    write(tmp_path, lambda at: f"{folders[at % len(folders)]}/{at}.png")
    data = ready(tmp_path, test_fraction=0)
    assert getattr(data.y_encoding, "labels", []) == classes
    assert sorted(set(numbers(data.raw_test.x[:], 255) % len(folders))) == test
    assert not set(numbers(data.raw_train.x[:], 255) % len(folders)) & set(test)


def test_a_wrong_file_is_named(tmp_path):
    write(tmp_path, lambda at: f"{'ab'[at % 2]}/{at}.png")
    Image.fromarray(IMAGES[0, :5]).save(tmp_path / "a/0.png")
    with pytest.raises(InputError, match=r"0\.png is 5 high and 10 wide.* 8 high .* Set size"):
        ready(tmp_path)
    assert ready(tmp_path, size=(4, 6)).batch(0).x.shape[1:] == (1, 4, 6)
    write(tmp_path, lambda at: "loose.png", IMAGES[:1])
    with pytest.raises(InputError, match=r"loose\.png lies in no class"):
        ready(tmp_path, size=4)
    assert len(ready(tmp_path, size=4, labels=False, test_fraction=0).train.x) == 25
    (tmp_path / "a/phone.HEIC").write_bytes(b"")
    with pytest.raises(InputError, match=r"phone\.HEIC is in a format"):
        ready(tmp_path)


def test_the_fingerprint_follows_contents_and_not_places(tmp_path):
    first, copy = (write(tmp_path / name, lambda at: f"{at}.bmp") for name in "ab")
    assert ready(first).fingerprint() == ready(copy).fingerprint()
    Image.fromarray(IMAGES[5] ^ 1).save(copy / "5.bmp")
    assert ready(first).fingerprint() != ready(copy).fingerprint()


def test_fingerprints_are_those_that_saved_runs_hold(tmp_path):
    images = (np.arange(24 * 8 * 10) % 251).astype(np.uint8).reshape(24, 8, 10)
    folder = write(tmp_path, lambda at: f"{at}.pgm", images)
    for source, released in (
        (images, "b6b3839508383dc46a5f52bca526e019"),
        (folder, "a453828af81758c35911f70f3e945652"),
        (list(images), "fe0e760cad54c37f0a46de4558bdaee8"),
    ):
        assert ready(source, test_fraction=0).fingerprint() == released


def test_rows_beyond_the_cache_are_read_again(tmp_path, monkeypatch):
    monkeypatch.setattr("lgan.data.lazy.CACHE_BYTES", 5 * IMAGES[0].nbytes)
    data = ready(write(tmp_path, lambda at: f"{at:02}.png"), test_fraction=0)
    assert numbers(data.raw_train.x[[23, 4, 5, 23]], 255).tolist() == [23, 4, 5, 23]
    for path in tmp_path.iterdir():
        path.unlink()
    assert numbers(data.raw_train.x[:5], 255).tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(InputError, match=r"05\.png can't be read"):
        data.train.x[5]


def test_conditions_are_matched_by_name(tmp_path):
    images = write(tmp_path / "x", lambda at: f"{at}.png")
    data = ready(images, write(tmp_path / "y", lambda at: f"{at}.bmp", 255 - IMAGES))
    np.testing.assert_allclose(data.raw_train.x[:] + data.raw_train.y[:], 1, atol=1e-6)
    (tmp_path / "y/7.bmp").unlink()
    with pytest.raises(InputError, match=r"7\.png has no partners"):
        ready(images, tmp_path / "y")
    table = pd.DataFrame({"age": np.arange(24) + 0.5, "file": [f"{at}.png" for at in range(24)]})
    table.to_csv(tmp_path / "ages.csv", index=False)
    data = ready(images, tmp_path / "ages.csv")
    assert (data.raw_train.y["age"] == numbers(data.raw_train.x[:], 255) + 0.5).all()
    with pytest.raises(InputError, match=r"/0\.png has no rows in the column 'file'"):
        ready(images, table[1:])
    with pytest.raises(InputError, match="can't be paired by position"):
        ready(images, np.arange(24) % 2)


def noisy_half(x, generator):
    return x[..., :5] + torch.randn(x[..., :5].shape, generator=generator)


@pytest.mark.parametrize("source", [ImageDataModule, ArrayDataModule])
def test_measurements_are_fixed_in_a_split_and_new_in_a_batch(source):
    early, late = source(IMAGES[:, None]), source(IMAGES[:, None])
    early.measure_with(noisy_half)
    fingerprint = late.fingerprint()
    late.measure_with(lambda x, _: x.mean((2, 3)))
    assert late.batch(0).y.shape == (256, 1)
    late.measure_with(noisy_half)
    assert early.fingerprint() == late.fingerprint() == fingerprint
    assert torch.equal(early.train.y[torch.tensor([9, 2])], late.train.y[:][[9, 2]])
    assert 0.8 < (late.raw_test.y[:] - late.raw_test.x[:][..., :5]).std() < 1.2
    rows = torch.zeros(40, 2, dtype=torch.long)
    x, y, _ = late.batch(3, rows)
    noise = late.y_encoding.to_units(y) - late.x_encoding.to_units(x)[..., :5]
    assert noise.std((0, 1)).mean() == pytest.approx(1, abs=0.05)
    assert torch.equal(y, late.batch(3, rows).y)
    assert not torch.equal(y, late.batch(4).y)
    late.measure_with(None)
    assert (late.measured, late.y_encoding, late.batch(0).y) == (False, None, None)


def test_measuring_ignores_found_labels_and_refuses_given_ones(tmp_path):
    found = ready(write(tmp_path, lambda at: f"{at % 2}/{at}.png"))
    found.measure_with(noisy_half)
    assert (found.classes, found.batch(0).y.shape[1:]) == (0, (1, 8, 5))
    found.measure_with(None)
    assert found.classes == 2
    own = ready(IMAGES, np.arange(24) % 2)
    with pytest.raises(InputError, match="conditions of its own"):
        own.measure_with(noisy_half)
    assert (own.classes, own.measured) == (2, False)
