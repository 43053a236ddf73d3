"""The options of `fanshot classify`. They are apart from the task, so that `import fanshot` need not load it."""

import os
from typing import Annotated, TypedDict

from pydantic import Field

from ...options import Flag, Options
from ..options import Encoding, IncludeHidden, Limit


class ClassifyOptions(Options):
    """How the two tables are read, and how the examples are shown to the model."""

    text_column: Annotated[str | None, Flag("The column of texts in both tables. [default: text]", "NAME")] = None
    label_column: Annotated[str, Flag("The column of labels in both tables. [default: label]", "NAME")] = "label"
    template: Annotated[
        str | None,
        Flag("A text made of several columns, like '{title}: {body}'; or a file that holds it.", "TEXT"),
    ] = None
    encoding: Encoding = None
    limit: Limit = None
    include_hidden: IncludeHidden = False
    shots: Annotated[
        int | None,
        Field(ge=2),
        Flag("The number of examples in the prefix, shared equally among the classes. [default: 100]", "N"),
    ] = None
    instruction: Annotated[
        str, Flag("What the labels mean; or a file that says so. [default: Classify each text.]", "TEXT")
    ] = "Classify each text."
    method: Annotated[
        str, Flag("probability, which gives a confidence; constrained; generation; or auto. [default: auto]", "NAME")
    ] = "auto"
    nearest: Annotated[
        int | None,
        Field(ge=0),
        Flag(
            "The number of examples most like each text, which are shown after the prefix. "
            "[default: 8 if every model is local, else 0]",
            "N",
        ),
    ] = None
    calibrate: Annotated[
        bool | None,
        Flag(
            "Blend the model's labels with the examples' evidence, for up to 100 more calls. [default: on]",
            name="--calibrate/--no-calibrate",
        ),
    ] = None


class ClassifyKeywords(TypedDict, total=False):
    """`ClassifyOptions` as typed keywords."""

    text_column: str | None
    label_column: str
    template: str | os.PathLike[str] | None
    encoding: str | None
    limit: int | None
    include_hidden: bool
    shots: int | None
    instruction: str | os.PathLike[str]
    method: str
    nearest: int | None
    calibrate: bool | None
