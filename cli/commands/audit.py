from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ..flare_options import OwnLanguage, data_folder
from ..grouping import grouped
from ..options import Json

_LISTED = 5


@grouped
def audit(
    data: Annotated[Path, typer.Argument(metavar="DIR", help="Data in FLaRe's layout, or `published`.")],
    own: OwnLanguage,
    json: Json = False,
) -> None:
    """Check a data folder's labels against the exact checkers.

    It exits with 1 if any label is wrong.

    \b
    Example:
      fanshot audit published
    """
    from ...benchmarks.flare import LANGUAGES
    from ...benchmarks.flare.audit import audit
    from ...engine.wording import counted
    from ..terminal import say, show, show_json

    folder, language = data_folder(data), own.language()
    checkers = {**LANGUAGES, **({language.name: language} if language else {})}
    findings = list(audit(folder, checkers))
    if unchecked := [path.parent.name for path in folder.glob("*/main.tok") if path.parent.name not in checkers]:
        say(
            f"Warning: There is no checker for {', '.join(sorted(unchecked))}; --checker NAME.py gives one.",
            style="yellow",
        )
    wrong = sum(len(finding.wrong_positives + finding.wrong_negatives) for finding in findings)
    if json:
        show_json({"wrong": wrong, "splits": [asdict(finding) for finding in findings]})
    else:
        for finding in findings:
            for label, lines in ((1, finding.wrong_positives), (0, finding.wrong_negatives)):
                if lines:
                    first = ", ".join(map(str, lines[:_LISTED])) + (", ..." if lines[_LISTED:] else "")
                    show(
                        f"{finding.language}, {finding.split}: {len(lines):,} wrongly labelled {label} (lines {first})"
                    )
        strings = sum(finding.strings for finding in findings)
        show(f"{counted(wrong, 'wrong label')} among {strings:,}, in {counted(len(findings), 'split')}.", style="bold")
    if wrong:
        raise typer.Exit(1)
