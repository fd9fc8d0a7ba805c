"""Why jobs and receivers wait. Only an unfinished job costs a query."""

from collections.abc import Sequence

from ....schemas.jobs.ids import JobId
from ....schemas.jobs.models import JobInfo
from ....store.monitoring import waiting
from ....store.registry import receivers
from ....store.registry.receivers import Registration
from ..state import ApiState


async def receivers_without_readers(state: ApiState, known: Sequence[Registration]) -> dict[str, str]:
    """Those of the receivers that nothing is reading for, each with that cause in words."""
    served, cluster = await waiting.receivers_with_workers(state.database), state.platform.cluster
    others = {
        each.spec.group or cluster.group(each.name): each
        for each in known
        if each.name not in served and not each.paused
    }
    return {
        each.name: "no dispatcher is running to call it" if each.spec.url else "it has no live worker or consumer"
        for group in await state.groups.without_members(others)
        for each in [others[group]]
    }


async def with_causes(state: ApiState, jobs: Sequence[JobInfo]) -> list[JobInfo]:
    """The jobs, with `causes` filled in."""
    unclaimed = [JobId.parse(job.id).root for job in jobs if job.kind == "main" and job.status in ("new", "retry")]
    own = await waiting.main_job_causes(state.database, unclaimed) if unclaimed else {}
    awaited = {name for job in jobs for name in _awaited(job)}
    held_up = await _receiver_causes(state, awaited) if awaited else {}
    explained: list[JobInfo] = []
    for job in jobs:
        cause = own.get(JobId.parse(job.id).root) if job.kind == "main" else None
        causes = [cause] if cause else []
        causes += [f"{name}: {held_up[name]}" for name in _awaited(job) if name in held_up]
        explained.append(job.model_copy(update={"causes": causes}) if causes else job)
    return explained


def _awaited(job: JobInfo) -> list[str]:
    behind = [name for name, each in job.receivers.items() if each.finished < each.expected]
    return [*behind, *[job.name] * (job.kind == "receiver")] if job.waiting_for else []


async def _receiver_causes(state: ApiState, names: set[str]) -> dict[str, str]:
    causes: dict[str, str] = {}
    known = [each for each in await receivers.current(state.database) if each.name in names]
    for each in known:
        if each.paused:
            causes[each.name] = "it is paused"
        elif each.breaker:  # Its error is not repeated, since the receiver may be another department's.
            causes[each.name] = "its breaker is open, because its target does not answer"
        elif each.spec.rate_limit:
            causes[each.name] = f"it is limited to {each.spec.rate_limit:g} messages a second"
    return causes | await receivers_without_readers(state, known)
