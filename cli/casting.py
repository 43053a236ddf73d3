"""From proposals to one folder's jobs, in two steps: making items can cost money, so every model is opened first."""

from collections.abc import Sequence

from ..engine.assignment import Assignment
from ..engine.hosted.provider import is_hosted
from ..engine.jobs import Job
from ..engine.store.folder import RunFolder
from .consent import remember
from .models import OpenBackends, new_setups, open_backend
from .proposals import Proposal
from .terminal import stdout_reserved


class Cast:
    def __init__(self, proposals: Sequence[Proposal], opened: OpenBackends) -> None:
        """The proposals are of one study and folder, and differ in their models."""
        self._first, self._folder = proposals[0], RunFolder(proposals[0].out)
        recorded = self._folder.manifest_for(self._first.study.name)
        self._roles = []
        for proposal in proposals:
            solvers = {name: name for name in proposal.models.model} if proposal.labels is None else proposal.labels
            judges = {f"{proposal.judge.model} (judge)": proposal.judge.model} if proposal.judge else {}
            arguments = proposal.models.arguments() | proposal.how.arguments()
            for setup in new_setups({**solvers, **judges}, arguments, recorded):
                with stdout_reserved():
                    pinned, backend = open_backend(setup, self._folder, opened)
                self._roles.append((proposal, setup.label in judges, pinned, backend))
                if not proposal.how.dry_run:
                    remember(pinned)

    def assignment(self) -> Assignment:
        jobs: list[Job] = []
        for proposal, judges, setup, backend in self._roles:
            items, draws = (
                (proposal.judge.make_items(jobs, backend), {})
                if judges and proposal.judge
                else proposal.make_items(backend)
            )
            jobs.append(Job(setup, backend, items, draws, judges, proposal.how.concurrency))
        first, budget_usd = self._first, self._first.how.budget
        if first.items_cost_money and not any(is_hosted(job.backend) for job in jobs):
            budget_usd = None  # It has served its purpose, and local models would refuse it.
        return Assignment(self._folder, first.study, jobs, first.config, budget_usd, first.how.own_shard())
