from ..options import Folder, Json


def status(path: Folder, json: Json = False) -> None:
    """Show how far a run has come, also while it is running.

    It loads no model, calls no provider and changes nothing.

    \b
    Example:
      fanshot status runs/flare
    """
    from ...engine.store.folder import RunFolder
    from ...engine.store.journal import Journal
    from ...engine.store.results import Results
    from ..bill import show_direct_calls
    from ..studies import recorded_run
    from ..summary import show_summary, summarize

    folder = RunFolder(path)
    if (manifest := folder.read_manifest()) and manifest.study is None and folder.journal.is_dir():
        show_direct_calls(folder, json)
        return
    study, manifest = recorded_run(folder)
    journal = Journal(folder.journal)
    rows = Results.of_folder(study, manifest, folder, journal).batches()
    show_summary(
        summarize(study, folder, rows, journal, running=folder.in_use(), written=folder.results_are_current()), json
    )
