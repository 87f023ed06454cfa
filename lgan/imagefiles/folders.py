"""Which files of a folder are images, and what its sub-folders mean."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from lgan.errors import InputError

Parts = tuple[str, ...]
MOST_FILES = 5_000_000
# Not Pillow's registered extensions: they vary with its version, and so would a fingerprint.
SUFFIXES = frozenset(
    ".png .jpg .jpeg .jpe .jfif .bmp .gif .tif .tiff .webp .avif .jp2 .ppm .pgm .pbm .pnm".split()  # noqa: SIM905
)
_UNREAD_SUFFIXES = (".heic", ".heif", ".jxl", ".dcm", ".exr")
_SYSTEM_NAMES = ("__macosx", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini")
_SPLIT = re.compile(
    r"(?:seg_)?(?:(?P<train>train(?:ing)?)|(?P<test>test(?:ing)?)|(?P<val>val(?:id(?:ation)?)?))"
    r"[ _-]?(?:set|data|images|\d+)?",
    re.IGNORECASE,
)


class Role(NamedTuple):
    """`split` is "train", "val" or "test". Either is "" where the image's path names none."""

    split: str
    label: str


def is_image_file(path: str | os.PathLike[str]) -> bool:
    return os.path.splitext(path)[1].lower() in SUFFIXES


class ImageFolder:
    """The images under a folder, at any depth.

    Attributes:
        names: Their paths within the folder, sorted, with / between the parts.
        notes: Lines that say what was left out.
    """

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = Path(root).expanduser()
        if (self.root / "run.json").is_file():
            raise InputError(f"{root} is a run folder. To continue it: lgan fit --resume {root}.")
        self.names: list[str] = []
        others: list[str] = []
        for name in _walk(str(self.root), "", ()):
            (self.names if is_image_file(name) else others).append(name)
            if len(self.names) + len(others) > MOST_FILES:
                raise InputError(f"{root} holds over {MOST_FILES:,} files. Use a Dataset.")
        self.names.sort()
        self._refuse_unread_images(others)
        if not self.names:
            found = f", only files such as {min(others)}" if others else ""
            raise InputError(f"{root} holds no images (PNG, JPEG, TIFF and the like){found}.")
        self.notes = []
        if others:
            self.notes += [f"Left out: {len(others):,} other file(s), such as {min(others)}"]

    def path(self, name: str) -> str:
        return os.path.join(self.root, name)

    @cached_property
    def roles(self) -> list[Role]:
        """For each image its split, and its class: the first other folder in which paths differ."""
        parents = [name.rpartition("/")[0] for name in self.names]
        folders = {tuple(filter(None, parent.split("/"))) for parent in set(parents)}
        children = defaultdict(set)
        for parts in folders:
            for depth, part in enumerate(parts):
                children[parts[:depth]].add(part)
        splits, rests = {}, {}
        for parts in folders:
            found = [_split_of(parts[: depth + 1], children) for depth in range(len(parts))]
            splits[parts] = next(filter(None, found), "")
            rests[parts] = [
                part
                for part, own in zip(parts, found, strict=True)
                if not own or own != splits[parts]
            ]
        # A folder that wraps all the others, as an unpacked archive has, is no class.
        levels = zip(*filter(None, rests.values()), strict=False)
        shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
        roles = {"/".join(at): Role(splits[at], [*rests[at][shared:], ""][0]) for at in folders}
        return [roles[parent] for parent in parents]

    def partners(self, other: "ImageFolder") -> list[str]:
        """The paths of the images in `other` that have the same names, whatever their suffix."""
        counts = Counter(map(stem, other.names))
        by_stem, exact = {stem(name): name for name in other.names}, set(other.names)
        for name in self.names:
            if name not in exact and (count := counts[stem(name)]) != 1:
                raise InputError(
                    f"{self.path(name)} has {count or 'no'} partners named {stem(name)}.* in "
                    f"{other.root}. Give each image one condition of the same name."
                )
        return [other.path(name if name in exact else by_stem[stem(name)]) for name in self.names]

    def _refuse_unread_images(self, others: list[str]) -> None:
        """Leaving these out would lose images, unless a readable copy lies beside each."""
        unread = [name for name in others if name.lower().endswith(_UNREAD_SUFFIXES)]
        stems = set(map(stem, self.names)) if unread else set()
        if lost := sorted(name for name in unread if stem(name) not in stems):
            raise InputError(
                f"{self.path(lost[0])} is in a format that lgan doesn't read. Convert it to PNG "
                "or JPEG, or load the images with a Dataset."
            )


def stem(name: str) -> str:
    return os.path.splitext(name)[0]


def _split_of(parts: Parts, children: Mapping[Parts, set[str]]) -> str:
    """Beside bus/ and car/, a lone train/ of images is a class. So is valid/ beside invalid/."""
    if (match := _SPLIT.fullmatch(parts[-1])) is None:
        return ""
    others = children[parts[:-1]] - {parts[-1]}
    is_lone = others and not any(map(_SPLIT.fullmatch, others)) and parts not in children
    return "" if is_lone and parts[-1].lower() in ("train", "valid") else str(match.lastgroup)


def _walk(folder: str, prefix: str, above: tuple[str, ...]) -> Iterator[str]:
    """Follows links, but not in a circle. A run folder's pictures are not data."""
    real = os.path.realpath(folder)
    if real in above or os.path.isfile(os.path.join(folder, "run.json")):
        return
    try:
        entries = os.scandir(folder)
    except OSError as error:
        raise InputError(f"{folder} can't be read ({error.strerror}).") from None
    with entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name.lower() in _SYSTEM_NAMES:
                continue
            if entry.is_dir():
                yield from _walk(entry.path, f"{prefix}{entry.name}/", (*above, real))
            elif entry.is_file() or entry.is_symlink():  # A broken link is reported when opened.
                yield prefix + entry.name
