from ..grouping import grouped
from ..options import ConfirmedUrl, Execution, Folder


@grouped
def resume(*, path: Folder, base_url: ConfirmedUrl = None, how: Execution) -> None:
    """Carry on with a run, collecting its batches and asking only what it has not stored.

    It needs neither the input files nor the original options. Options given here replace the recorded ones.
    To change what is asked, such as --max-tokens, repeat the original command with the new value.

    \b
    Example:
      fanshot resume runs/flare
    """
    from ...engine import UsageError
    from ...engine.assignment import Assignment
    from ...engine.store.folder import RunFolder
    from ...engine.store.manifest import OWN_STUDY
    from ..consent import remember
    from ..execute import execute
    from ..models import recorded_jobs
    from ..studies import recorded_run

    folder = RunFolder(path)
    study, manifest = recorded_run(folder)
    if study.name.startswith(OWN_STUDY):
        raise UsageError(f"The study in {path} is a Python program's own; run that program again to resume.")
    jobs = recorded_jobs(folder, manifest.jobs, how.arguments(), base_url, how.concurrency)
    for job in jobs:
        if not (job.veto or how.dry_run):
            remember(job.setup)
    execute(Assignment(folder, study, jobs, manifest.config, how.budget, how.own_shard()), how)
