"""The options that `hf:` and `vllm:` share. The command line reads this file, so it imports nothing heavy."""

from typing import Annotated

from ...engine.options import Flag, HelpGroup
from ..options import ModelKeywords, ModelOptions, NameOrFolder


class LocalOptions(ModelOptions):
    """Which weights a local model has, and how its prompts are rendered."""

    adapter: Annotated[
        str | None,
        Flag("hf, vllm: a LoRA adapter, as a hub name or a folder.", "NAME", HelpGroup.MODEL, changes_answers=True),
    ] = None
    adapter_revision: Annotated[
        str | None, Flag("The adapter's commit on the hub.", hidden=True, pinned_while="adapter")
    ] = None
    revision: Annotated[
        str | None,
        Flag("A branch, tag or commit on the hub.", "REF", HelpGroup.MODEL, changes_answers=True, pinned=True),
    ] = None
    base_revision: Annotated[
        str | None,
        Flag("The base model's commit, if the model's name is an adapter's.", hidden=True, pinned_while="revision"),
    ] = None
    dtype: Annotated[
        str,
        Flag(
            "float32, bfloat16, float16, or for hf: on a CPU int8. [default: by the hardware]",
            "TYPE",
            HelpGroup.MODEL,
            changes_answers=True,
            pinned=True,
        ),
    ] = "auto"
    raw: Annotated[
        bool,
        Flag(
            "hf, vllm: apply no chat template, and read control tokens in prompts as such.",
            group=HelpGroup.MODEL,
            changes_answers=True,
        ),
    ] = False


class LocalKeywords(ModelKeywords, total=False):
    """`LocalOptions` as typed keywords."""

    adapter: NameOrFolder | None
    adapter_revision: str | None
    revision: str | None
    base_revision: str | None
    dtype: str
    raw: bool
