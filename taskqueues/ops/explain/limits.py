"""Explains which of a job's limits hold it back, and why."""

from collections.abc import Sequence
from typing import NamedTuple

from taskqueues.db.sql import Sql
from taskqueues.model.limit import Limit, overridden
from taskqueues.model.records import JobState, Lane
from taskqueues.ops.flow_control import read_allowance
from taskqueues.ops.wording import rate_with_unit, time_left
from taskqueues.settings import Settings
from taskqueues.store.flow_control import key_limits, queries, rules
from taskqueues.store.flow_control.allowance import Allowance
from taskqueues.store.flow_control.flows import Bucket
from taskqueues.store.queries.report import Detail


class BlockingLimit(NamedTuple):
    limit: str
    why: str
    # The id of another job for which the limit's remaining room is reserved.
    kept_for: str | None = None


def blocking_limits(
    sql: Sql, settings: Settings, job: Detail, buckets: Sequence[Bucket]
) -> list[BlockingLimit]:
    allowance, limits = read_allowance(sql, settings), rules.limits(sql)
    lane, found = Lane(job.queue or "", job.priority), []
    for bucket in (each for each in buckets if each.name in limits):
        limit = limits[bucket.name].in_force
        if allowance.paused_for(bucket):
            found.append(_paused(allowance, limit, bucket))
        # The relay only queues a job once its limits have room, so a full limit can only hold back
        # a pending job. A queued job is only held back by a pause.
        elif job.state == JobState.PENDING and allowance.wait(lane, bucket):
            found.append(_used_up(sql, allowance, limit, lane, bucket))
    if found or job.state != JobState.PENDING:
        return found
    # A job that needs several limits reserves room in one while it waits for another. Only the
    # relay's memory has those reservations, so we can only say that one may exist.
    for bucket in buckets:
        if rival := queries.earlier_job_with_several_limits(sql, job, bucket):
            why = f"The limit {bucket.name!r} may keep its room for the job {rival}, which goes "
            return [
                BlockingLimit(bucket.name, f"{why}first and waits for another limit too.", rival)
            ]
    return []


def _paused(allowance: Allowance, limit: Limit, bucket: Bucket) -> BlockingLimit:
    seconds = allowance.paused_for(bucket)
    is_own = seconds > allowance.paused_for(Bucket(limit.name, ""))
    whose = _for_whom(limit, bucket) if is_own else ""
    why = f"The limit {limit.name!r} is paused{whose}, with {time_left(seconds)} left."
    return BlockingLimit(limit.name, why)


def _used_up(
    sql: Sql, allowance: Allowance, limit: Limit, lane: Lane, bucket: Bucket
) -> BlockingLimit:
    own = key_limits.read(sql, *bucket).get(bucket.key, {})
    limit = overridden(limit, own)
    terms = {"concurrency": limit.concurrency, "rate": rate_with_unit(limit.rate)}
    allows = ", ".join(f"{name} {value}" for name, value in terms.items() if value)
    why = f"The limit {limit.name!r} ({allows}) has no room{_for_whom(limit, bucket)}"
    why += ", which has a limit of its own." if own else "."
    if limit.across_waits and (holder := queries.waiting_holder(sql, bucket)):
        return BlockingLimit(
            limit.name, f"{why} The job {holder} keeps a place as it waits.", holder
        )
    room = allowance.room_of(bucket)
    has_some_left = all(left is None or left >= 1 for left in (room.permits, room.tokens))
    if has_some_left and (rival := queries.reservation_against(sql, allowance, lane, bucket)):
        why += f" What is left is kept for the job {rival.id}, which waits for a worker."
        return BlockingLimit(limit.name, why, rival.id)
    return BlockingLimit(limit.name, why)


def _for_whom(limit: Limit, bucket: Bucket) -> str:
    if not limit.per:
        return ""
    if not bucket.key:
        return f" for jobs without the tag {limit.per}"
    return f" for {limit.per}={bucket.key}"
