"""The checks that refuse a run before anything is written or sent."""

import math

from .calls import require_schema
from .errors import UsageError
from .items.shards import NO_BUDGET
from .local import model_class
from .spec import RunSpec
from .store.credentials import refuse_credentials


def check_spec(run: RunSpec) -> float | None:
    """Check that a run can be carried out, and return the budget that holds for it.

    Raises:
        UsageError: The folder holds another study, a model cannot enforce the schema, an option looks like a
            credential, or the budget cannot be kept.
    """
    recorded = run.folder.manifest_for(run.study.name)
    for job in run.jobs:
        schemas = set(job.items.values_of("json_schema"))
        if len(schemas) == 1 and None not in schemas:  # One schema among several costs only its own rows.
            require_schema(job.backend, schemas.pop())
        refuse_credentials(job.model_spec, job.backend.identity, recorded)

    budget_usd = kept_budget(run.options.budget_usd, recorded.budget_usd)
    if budget_usd is not None:
        _check_budget(run)
    return budget_usd


def kept_budget(given_usd: float | None, recorded_usd: float | None) -> float | None:
    """Return the budget that holds: the one that is given, or else the recorded one. An infinite budget is none."""
    if given_usd is None:
        return recorded_usd
    if not given_usd >= 0:
        raise UsageError(f"A budget of {given_usd} makes no sense; give dollars, such as --budget 5.")
    if given_usd == math.inf:
        return None
    return given_usd


def _check_budget(run: RunSpec) -> None:
    any_model_charges = any(model_class(job.backend).charges for job in run.jobs)
    if any_model_charges and run.options.shard:
        raise UsageError(NO_BUDGET)
    if run.options.budget_usd is not None and not (any_model_charges or run.inputs_cost_money):
        raise UsageError("--budget does not apply to local models, which have no price; leave it out.")
    for job in run.jobs:
        model_class(job.backend).require_price(job.backend, job.label)
