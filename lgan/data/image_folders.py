"""What a folder says about its images: their classes, their test set and their conditions."""

import re
from typing import Any

import numpy as np

from lgan.errors import InputError
from lgan.imagefiles.folders import ImageFolder, stem


def own_test_rows(folder: ImageFolder) -> np.ndarray:
    """A mask of the images in test/, or else in val/, provided that there are others to train."""
    splits = np.array([role.split for role in folder.roles])
    is_test = splits == ("test" if (splits == "test").any() else "val")
    return is_test & ~is_test.all()


def found_classes(folder: ImageFolder, is_test: np.ndarray) -> np.ndarray | None:
    """Each image's class, if there are several. A test image that has none gets ""."""
    classes = np.array([role.label for role in folder.roles])
    distinct = set(classes[~is_test].tolist())
    if len(distinct - {""}) < 2:
        return None
    if len(loose := np.flatnonzero((classes == "") & ~is_test)):
        raise InputError(
            f"{folder.path(folder.names[loose[0]])} lies in no class's sub-folder, as the others "
            "do. Move it, or set labels to false."
        )
    return classes


def conditions_in_order(folder: ImageFolder, given: Any) -> Any:
    """One row for each image: by a table's column of file names, or else as they come."""
    if hasattr(given, "columns") and (matched := _by_file_name(folder, given)) is not None:
        return matched
    if folder.names != sorted(folder.names, key=_as_people_count):
        raise InputError(
            f"The files of {folder.root} sort differently as text and as numbers (10 before 2), so "
            "given can't be paired by position. Give a table with a column of file names."
        )
    return given


def _by_file_name(folder: ImageFolder, table: Any) -> Any:
    """The column may hold paths within the folder or bare names, with or without the suffix."""
    bare = [name.rpartition("/")[2] for name in folder.names]
    spellings = [folder.names, [*map(stem, folder.names)], bare, [*map(stem, bare)]]
    spellings = [names for names in spellings if len(set(names)) == len(names)]
    columns = {label: table[label].astype(str).str.replace("\\", "/") for label in table.columns}
    matches = (
        (len(set(names).intersection(columns[label])), label, names)
        for label in columns
        for names in spellings
    )
    count, label, names = max(matches, key=lambda match: match[0])
    # A few labels can equal file names by chance, as 3 does 3.png. Such a column repeats them.
    if not count or columns[label].nunique() < 0.9 * len(table):
        return None
    listed = columns[label].value_counts()
    for name, key in zip(folder.names, names, strict=True):
        if (rows := listed.get(key, 0)) != 1:
            raise InputError(
                f"{folder.path(name)} has {rows or 'no'} rows in the column {label!r} of given. "
                "Give each image one."
            )
    return table.drop(columns=label).set_index(columns[label]).loc[names].reset_index(drop=True)


def _as_people_count(name: str) -> list[Any]:
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", name))]
