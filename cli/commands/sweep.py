from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..options import DryRun, Json, NoWait, ShardOption

File = Annotated[Path, Argument(metavar="FILE.toml", help="The models and the studies.", show_default=False)]
Out = Annotated[Path | None, Option(metavar="DIR", help="Holds a run folder for each study. [default: runs/FILE]")]


def sweep(
    file: File,
    out: Out = None,
    shard: ShardOption = None,
    dry_run: DryRun = False,
    no_wait: NoWait = False,
    json: Json = False,
) -> None:
    """Run several studies on several models from one file.

    The file has `models`, and a [[studies]] table for each study, whose keys are its command's options. All of it is
    checked first. Hosted models run side by side, and local ones in turn, each loaded once. Repeating the command
    resumes.

    \b
    Example:
      fanshot sweep examples/local.toml
    """
    from ..sweeps.running import run_sweep

    run_sweep(file, out, dry_run=dry_run, wait=not no_wait, as_json=json, shard=shard)
