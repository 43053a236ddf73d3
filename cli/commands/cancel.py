from typing import Annotated

import typer

from ..options import ConfirmedUrl, Folder, Json, PollSeconds
from .status import status

NoWait = Annotated[bool, typer.Option("--no-wait", help="Exit at once. A resume collects what they finished.")]
Forget = Annotated[
    bool,
    typer.Option("--forget", help="Give up batches that the provider cannot show. Their worst case counts as spent."),
]


def cancel(
    path: Folder,
    no_wait: NoWait = False,
    forget: Forget = False,
    poll_seconds: PollSeconds = None,
    base_url: ConfirmedUrl = None,
    json: Json = False,
) -> None:
    """Cancel a run's batches at the provider, and keep what they finished.

    It waits until the provider has stopped them, which can take ten minutes, and sends nothing.

    \b
    Example:
      fanshot cancel runs/flare
    """
    from ...engine.assignment import Assignment
    from ...engine.hosted.batch_store import BatchStore
    from ...engine.run import cancel_batches
    from ...engine.store.folder import RunFolder
    from ...engine.store.journal import Journal
    from ..execute import report, watched
    from ..models import recorded_jobs
    from ..studies import recorded_run
    from ..summary import resume_command
    from ..terminal import say

    folder = RunFolder(path)
    study, manifest = recorded_run(folder)
    book = BatchStore(Journal(folder.journal), folder.batches)
    records = [job for job in manifest.jobs if any(batch.is_open for batch in book.of_model(job.identity))]
    if records:
        jobs = recorded_jobs(folder, records, {"poll_seconds": poll_seconds} if poll_seconds else {}, base_url)
        assignment = Assignment(folder, study, jobs)
        watched(
            [assignment],
            resume_command(path),
            lambda audience: cancel_batches(assignment, wait=not no_wait, forget=forget, audience=audience),
        )
        if report(assignment, Journal(folder.journal), json)["batches"]:
            raise typer.Exit(3)
    else:
        say("No batch is open, so there is nothing to cancel.")
        status(path, json)
