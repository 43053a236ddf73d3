import logging
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from ..flare_options import PAPER_CONTEXT, PAPER_DTYPE, Axes, Data, OwnLanguage, data_folder
from ..grouping import grouped
from ..options import Decoding, Execution, ModelOptions, Out
from ..proposals import Proposal

log = logging.getLogger(__name__)

Preset = Annotated[str | None, Option(metavar="NAME", help="paper, or pilot for its six wordings, on published data.")]


@grouped
def flare(
    *,
    models: ModelOptions,
    out: Out = None,
    preset: Preset = None,
    axes: Axes,
    data: Data = None,
    own: OwnLanguage,
    decoding: Decoding,
    how: Execution,
) -> Proposal:
    """Test which formal languages a model learns from examples.

    Decoding follows the paper: temperature 0.2, seed 42, and 1,000 tokens of reasoning. An immediate answer is one
    token, whatever --max-tokens says; a model that reasons gets 4,096 to come to it. --model scratch:transformer trains
    the paper's small transformer on the same examples. The run folder is runs/flare unless --out names another.

    \b
    Example:
      fanshot flare --model hf:HuggingFaceTB/SmolLM2-135M-Instruct \\
        --languages first --encodings many-one --prompts immediate --tests 20
    """
    from ...benchmarks.flare.study import STUDY, Sweep
    from ...engine.backend import Backend, reasons
    from ...engine.items.table import ItemTable

    chosen = axes.arguments(preset)
    if preset:
        data = data or Path("published")
        models, how = _as_in_the_paper(models, how)
    sweep = Sweep(**chosen, data=data and data_folder(data), own=own.language(), settings=decoding.settings())

    def make_items(backend: Backend) -> tuple[ItemTable, dict[str, Any]]:
        if backend.identity.get("backend") == "scratch":
            return ItemTable.build(sweep.training_items), sweep.draws({})
        maps = sweep.symbol_maps(backend.tokenizer)
        return ItemTable.build(lambda: sweep.items(maps, thinking=reasons(backend))), sweep.draws(maps)

    return Proposal(STUDY, make_items, sweep.config, out or Path("runs/flare"), models, how)


def _as_in_the_paper(models: ModelOptions, how: Execution) -> tuple[ModelOptions, Execution]:
    """It ran its open models in float16, with a context of 8,192 tokens, and did not limit the hosted ones."""
    from ...engine.registry import split_name

    backends = {split_name(label)[0] for label in models.model} - {"scratch"}
    if not (local := backends & {None, "hf", "vllm"}):
        return models, how
    if backends != local:
        log.warning("The preset's context limit is left out, since it would hold for the hosted models too.")
    else:
        how = replace(how, max_model_len=how.max_model_len or PAPER_CONTEXT)
    return replace(models, dtype=models.dtype or PAPER_DTYPE), how
