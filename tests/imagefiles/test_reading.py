import numpy as np
import pytest
from PIL import Image, ImageFile

from lgan.errors import InputError
from lgan.imagefiles.reading import read_header, read_image, unit_range
from lgan.imagefiles.resizing import checked_size, resized

PHOTO = np.random.default_rng(0).integers(0, 256, (12, 20, 3), dtype=np.uint8)
GREY = PHOTO[..., 0]


def saved(image, path, **options):
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)
    return str(path)


def read(path):
    header = read_header(path)
    image = unit_range(read_image(path, 3 if header.is_colour else 1, None))
    assert image.dtype == np.float32
    assert image.shape[1:] == header.size
    return np.moveaxis(image, 0, 2).squeeze()


@pytest.mark.parametrize("suffix", ["png", "PNG", "bmp", "tif", "webp", "ppm", "jp2"])
def test_lossless_formats_give_their_pixels(tmp_path, suffix):
    path = saved(PHOTO, tmp_path / f"a.{suffix}", lossless=True)
    np.testing.assert_allclose(read(path), PHOTO / 255, atol=1e-7)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, -1), (8, 1)])
def test_a_photograph_is_turned_upright(tmp_path, suffix, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    image = np.dstack([GREY] * 3)
    path = (
        saved(image, tmp_path / f"a.{suffix}", exif=exif, quality=100, lossless=True)
        if suffix != "tif"
        else saved(image, tmp_path / "a.tif", exif=exif)
    )
    np.testing.assert_allclose(read(path), np.rot90(image, turns) / 255, atol=0.02)


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_sixteen_bits_are_kept(tmp_path, suffix):
    deep = GREY.astype(np.uint16) * 200 + 1
    np.testing.assert_allclose(read(saved(deep, tmp_path / f"a.{suffix}")), deep / 65535, atol=1e-7)


def test_palettes_give_their_colours_and_a_grey_one_is_grey(tmp_path):
    image = Image.fromarray(GREY % 2).convert("P")
    image.putpalette([255, 0, 0, 0, 0, 255])
    assert (read(saved(image, tmp_path / "colour.png"))[..., 2] == GREY % 2).all()
    image.putpalette([255] * 3 + [0] * 3)
    assert (read(saved(image, tmp_path / "grey.png")) == 1 - GREY % 2).all()


def test_what_is_transparent_is_white(tmp_path):
    alpha = 255 * (GREY % 2)
    expected = np.where(alpha[..., None], PHOTO / 255, 1)
    colour = saved(np.dstack([PHOTO, alpha]), tmp_path / "a.png")
    np.testing.assert_allclose(read(colour), expected, atol=1e-7)
    grey = saved(np.dstack([GREY, alpha]), tmp_path / "b.png")
    np.testing.assert_allclose(read(grey), expected[..., 0], atol=1e-7)


def test_cmyk_and_one_bit(tmp_path):
    red = Image.new("CMYK", (8, 8), (0, 255, 255, 0))
    np.testing.assert_allclose(read(saved(red, tmp_path / "a.jpg"))[0, 0], [1, 0, 0], atol=0.02)
    assert (read(saved(GREY > 99, tmp_path / "a.png")) == (GREY > 99)).all()


def test_an_animation_gives_its_first_frame_and_a_stack_is_refused(tmp_path):
    more = {"save_all": True, "append_images": [Image.fromarray(255 - GREY)]}
    for name in ("a.gif", "a.png"):
        assert read_header(saved(GREY, tmp_path / name, **more)).is_animated
        np.testing.assert_allclose(read(str(tmp_path / name)), GREY / 255, atol=1e-7)
    with pytest.raises(InputError, match=r"a\.tif has several pages"):
        read_header(saved(GREY, tmp_path / "a.tif", **more))
    more["append_images"] = [Image.fromarray(GREY[:4, :4])]
    np.testing.assert_allclose(read(saved(GREY, tmp_path / "b.tif", **more)), GREY / 255, atol=1e-7)


def test_values_that_are_no_shades_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"depth\.tif holds values from .* \.npy"):
        read(saved(GREY.astype(np.float32) - 9, tmp_path / "depth.tif"))


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "gif", "tif", "webp"])
@pytest.mark.parametrize("kept", [0, 0.8])
def test_a_cut_file_is_named_when_its_header_is_read(tmp_path, suffix, kept):
    path = tmp_path / f"cut.{suffix}"
    saved(np.tile(PHOTO, (4, 4, 1)), path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=rf"cut\.{suffix} can't be read") as error:
        read_header(str(path))
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "tif"])
def test_a_header_notices_one_changed_pixel_without_decoding(tmp_path, suffix, monkeypatch):
    changed = PHOTO.copy()
    changed[5, 5] ^= 128
    paths = saved(PHOTO, tmp_path / f"a.{suffix}"), saved(changed, tmp_path / f"b.{suffix}")
    monkeypatch.delattr(Image, "_getdecoder")
    monkeypatch.delattr(ImageFile.ImageFile, "load")
    assert read_header(paths[0]).checksum != read_header(paths[1]).checksum


def test_resizing_crops_the_centre_as_pillow_does():
    ours = resized(GREY[None, None], (6, 6))[0, 0]
    theirs = Image.fromarray(GREY[:, 4:16]).resize((6, 6), Image.Resampling.BILINEAR)
    assert ours.dtype == np.uint8
    np.testing.assert_allclose(ours, np.asarray(theirs), atol=1)
    assert resized(np.ones((1, 1, 37, 53), np.float32), (7, 9)).max() == 1


@pytest.mark.parametrize("size", [0, 2.5, "32", (1, 2, 3), 10**5])
def test_bad_sizes(size):
    with pytest.raises(InputError, match="size"):
        checked_size(size)
