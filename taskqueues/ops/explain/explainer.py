"""Works out why a job is in its current state, and what an operator can do about it."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime

from taskqueues.db.sql import Sql
from taskqueues.matching.detours import served_detours
from taskqueues.matching.identity import Needs
from taskqueues.matching.report import BOT_COUNT_LIMIT, FleetReport
from taskqueues.matching.routes import GarbledRoute, needs_of, slices_of
from taskqueues.model.detours import Detour
from taskqueues.model.display import counted, display, duration, spelled
from taskqueues.model.records import JobState
from taskqueues.model.resources import as_numbers
from taskqueues.model.saved import Kind, Saved, own_name
from taskqueues.model.text import exception_line
from taskqueues.ops.explain.explanation import Explanation, Occupant
from taskqueues.ops.explain.limits import blocking_limits
from taskqueues.ops.explain.nearest_bots import diagnose
from taskqueues.ops.explain.workflows import WorkflowExplainer, suspended
from taskqueues.ops.overdue import LongRuns, LongWaits, long_runs, long_waits
from taskqueues.ops.snapshot import Roles, lacking_units
from taskqueues.ops.suggest import Commands
from taskqueues.ops.wording import why_resent
from taskqueues.settings import Settings
from taskqueues.store import presence
from taskqueues.store.dispatch import batches, detoured
from taskqueues.store.flow_control import flows, pauses
from taskqueues.store.flow_control.queries import first_queued, limits_held_by
from taskqueues.store.functions import deferred, events
from taskqueues.store.functions.queries import open_parts, open_wait
from taskqueues.store.queries import behind, runs
from taskqueues.store.queries.report import Detail
from taskqueues.store.workflows import deadlines
from taskqueues.store.workflows.families import relatives

_MOST_CALLS, _MOST_STUCK, _MOST_OCCUPANTS = 5, 3, 5
_ENDINGS = {JobState.CANCELLED: "was cancelled", JobState.NO_RESOURCE: "ended for lack of a worker"}


class Explainer:
    def __init__(
        self,
        sql: Sql,
        settings: Settings,
        commands: Commands,
        broker_trouble: Callable[[], str | None],
    ) -> None:
        self._sql = sql
        self._settings = settings
        self._fleet = FleetReport(sql, settings)
        self._commands = commands
        self._broker_trouble = broker_trouble
        self._workflows = WorkflowExplainer(sql, commands, self._job_itself)

    def needs(self, needs: Needs) -> Explanation:
        """Say which bots could run a job with these needs, or why none can."""
        found = self._matches(needs)
        out_of_service = self._fleet.out_of_service(found.matching_bots)
        found.hints += map(str, out_of_service)
        if stuck := Roles(self._sql).stuck_workers():
            bots = self._fleet.having(needs.flats, BOT_COUNT_LIMIT)
            _add_stuck(found, [bot.node for bot in bots], stuck)
        units = [x for x in out_of_service if x.device and not x.is_on_probation]
        if units and lacking_units(self._sql, self._settings, [needs.name]):
            found.summary += " Too many of their units are quarantined."
            release = ("bots", "release", f"--device={units[0].device}", "--", units[0].bot)
            found.blocked, found.remedy = True, self._commands.ours(*release)
        return found

    def _matches(self, needs: Needs) -> Explanation:
        found = diagnose(self._fleet, needs)
        silent = self._fleet.silent_among(found.matching_bots or [bot.id for bot in found.nearest])
        about = {"dimensions": needs.dimensions, "silent_bots": silent, **vars(found)}
        start = self._commands.worker_for(needs.flats[0])
        if count := len(found.matching_bots):
            bots = counted(count, "live bot")
            if count == BOT_COUNT_LIMIT:
                bots += " or more"
            if (silence := self._fleet.silence(needs.flats)) is None:
                if silent:
                    bots += f", {len(silent)} of them silent"
                return Explanation(f"{spelled(needs.dimensions)} is served by {bots}.", **about)
            summary = f"Every bot that matches {spelled(needs.dimensions)} has been silent for "
            return Explanation(f"{summary}{duration(silence)} or more.", True, start, **about)
        for bot in found.nearest:
            if bot.state == "draining" and not bot.lacks:
                found.hints.append(f"{bot.id} is draining: its worker is shutting down.")
        for bot in found.nearest:
            if bot.state == "quarantined" and not bot.lacks:
                found.hints.append(f"Release the quarantined bot, or start another: {start}")
                start = self._commands.ours("bots", "release", "--", bot.id)
                break
        if name := next(iter(needs.resources), None):
            found.hints.append(
                f"If its task reads which {name} it holds, give the worker --device {name}=UNIT "
                f"in place of --resource {name}."
            )
        return Explanation(
            f"No live bot matches {spelled(needs.dimensions)}.", True, start, **about
        )

    def job(self, job: Detail) -> Explanation:
        """Explain a job and, if it is waiting for a call or was failed by one, the called jobs."""
        found, parts = self._job_itself(job), open_parts(self._sql, job.id)
        has_failed = job.ended_at and job.state != JobState.SUCCEEDED
        calls = [(x, x.target) for x in parts if x.kind == Kind.CALL and x.target]
        for call, target in calls[:_MOST_CALLS] if found.waits_for or has_failed else ():
            name = own_name(call.name)
            is_named = found.waits_for and found.waits_for.name == name
            self._workflows.add(found, target, "The call" if is_named else f"Its call {name!r}")
        has_begun = job.worker and (job.ended_at or job.state == JobState.RUNNING)
        if has_begun and (stuck := Roles(self._sql).stuck_workers().get(job.worker or "")):
            found.hints.append(stuck)
        for overdue in self._overdue(job, found):
            found.hints.append(str(overdue))
            found.blocked = True
        if not job.ended_at and (deadline := deadlines.next_for(self._sql, job.id)):
            found.hints.append(f"Its deadline is at {display('', deadline)}.")
        if found.waits_for and (kept := limits_held_by(self._sql, job.id)):
            found.hints.append(f"It keeps its place in the limit {', '.join(map(repr, kept))}.")
        if has_failed and (ended := deferred.have_sent(self._sql, relatives(self._sql, [job.id]))):
            found.remedy, who = (
                None,
                "It" if job.id in ended else f"The job {ended[0]} of its workflow",
            )
            found.hints.append(f"{who} has sent its deferred jobs, so it cannot be retried.")
        for name, count in events.unread(self._sql, job.id).items():
            found.hints.append(f"It has not read {counted(count, 'event')} of the name {name!r}.")
        if has_failed and (later := behind.superseded_by(self._sql, job.id)):
            found.remedy = None
            found.hints.append(f"The later job {later} has its key, so it cannot be retried.")
        return found

    def _overdue(self, job: Detail, found: Explanation) -> Sequence[LongRuns | LongWaits]:
        if job.state == JobState.RUNNING:
            return long_runs(self._sql, self._settings, job.now, job.id)
        return long_waits(self._sql, self._settings, job.id) if found.waits_for else ()

    def workflow(self, some_id: str) -> Explanation:
        return self._workflows.of_workflow(some_id)

    def _job_itself(self, job: Detail) -> Explanation:
        """Explain a job without looking at the jobs that it has called."""
        try:
            run = runs.of_job(self._sql, job.id)
            if job.state == JobState.RUNNING:
                return _running(job, run)
            if run and run.stopping:
                return self._stopping(job, run)
            return self._ended(job) if job.ended_at else self._waiting(job)
        except GarbledRoute:
            return Explanation("Its stored route is garbled.", blocked=not job.ended_at)

    def _suspended(self, job: Detail, wait: Saved) -> Explanation:
        found = suspended(self._sql, self._settings, self._commands, job, wait)
        is_over = found.waits_for and found.waits_for.is_over
        if is_over and not Roles(self._sql).count(presence.RELAY):
            found.summary = f"No relay is running. {found.summary}"
            found.blocked, found.remedy = True, self._commands.ours("relay")
        return found

    def _waiting(self, job: Detail) -> Explanation:
        """Explain a pending or queued job.

        We start with who serves its queue. Each check that applies then puts its own sentence in
        front of that summary.
        """
        wait = open_wait(self._sql, job.id) if job.due_at > job.now else None
        if wait and not wait.error:
            return self._suspended(job, wait)
        roles = Roles(self._sql)
        found = self._queue(job, roles)
        not_before = job.resume_at if job.state == JobState.PENDING else job.held_until
        due_at = max(job.due_at, not_before or job.due_at)
        if ahead := behind.job_ahead_of(self._sql, job.id):
            found.summary = f"It starts after the job {ahead}, which has its key. {found.summary}"
        elif ahead := behind.function_in_the_way_of(self._sql, job.id):
            until = "has stopped" if runs.of_job(self._sql, ahead) else "has its place in its limit"
            found.summary = f"It starts when its function {ahead} {until}. {found.summary}"
        elif due_at > job.now:
            left = duration((due_at - job.now).total_seconds())
            if job.state == JobState.PENDING:
                delay = f"It is due in {left}, at {display('', due_at)}."
            elif batches.is_batched(self._sql, job.task):
                delay = f"It waits up to {left} more for other jobs to fill its batch."
            else:
                delay = "A worker has it, and waits for the task's rate_limit or for a new process."
            found.summary = f"{delay} {found.summary}"
        held = self._add_flow_control(job, found) or bool(ahead)
        held |= self._add_unknown_task(job, found)
        if avoiding := _why_avoiding(self._sql, job.id):
            found.summary, held = f"{avoiding} {found.summary}", True
        if due_at <= job.now and not held:
            held = self._add_reserved_resources(job, found)
        if why := why_resent(job.queue or "", job.resends):
            found.summary, found.blocked = f"{why} {found.summary}", True
        if trouble := self._broker_trouble():
            found.summary, found.blocked = f"{trouble}. {found.summary}", True
        if due_at <= job.now and not (held or found.blocked) and job.queue:
            found.summary += f" The job has waited {_since(job, job.due_at)} for its turn."
            self._add_occupants(job, roles, found)
        if job.state == JobState.PENDING and not roles.count(presence.RELAY):
            found.summary = f"No relay is running, so nothing is published. {found.summary}"
            found.blocked, found.remedy = True, self._commands.ours("relay")
        return found

    def _add_occupants(self, job: Detail, roles: Roles, found: Explanation) -> None:
        """Name the jobs that have run longest on the workers that serve the job's queue."""
        if job.plan:
            bots = self._fleet.having(needs_of(job.plan, job.slice).flats, BOT_COUNT_LIMIT)
            nodes = [bot.node for bot in bots]
        else:
            nodes = roles.nodes_consuming(job.queue or "")
        if running := runs.longest_on(self._sql, list(filter(None, nodes)), _MOST_OCCUPANTS):
            found.summary += f" Its workers are running {counted(running[0].of_all, 'job')}."
            found.occupants = [Occupant(x.id, x.task, x.worker, x.seconds) for x in running]
            found.hints += map(str, found.occupants)

    def _add_flow_control(self, job: Detail, found: Explanation) -> bool:
        """Add any pause or limit that holds the job back to `found`, and return whether one does.

        This reads the same data that relays and workers base their decisions on.
        """
        flow = flows.flow_now(self._sql, job.id)
        if pause := pauses.in_force(self._sql).get(flow.pause_id or ""):
            flags = (word for flag, value in pause.flags for word in (f"--{flag}", value))
            found.summary = f"It is paused: {pause}. {found.summary}"
            found.pause, found.blocked = str(pause), True
            found.remedy = self._commands.ours("resume", *flags)
        elif flow.buckets and job.due_at <= job.now:
            blocking = blocking_limits(self._sql, self._settings, job, flow.buckets)
            found.limits = [each.limit for each in blocking]
            found.kept_for = next((each.kept_for for each in blocking if each.kept_for), None)
            found.summary = " ".join([*(each.why for each in blocking), found.summary])
        return bool(found.pause or found.limits)

    def _add_unknown_task(self, job: Detail, found: Explanation) -> bool:
        """If a worker has requeued the job because it lacks the task, add that and return True."""
        if not job.unknown_since:
            return False
        if job.queue and served_detours(self._sql, self._settings, [Detour(job.queue, job.task)]):
            waits = f"It waits for a worker that knows the task {job.task!r}; not all of them do."
            found.summary = f"{waits} {found.summary}"
        else:
            found.blocked = True
            found.hints.append(f"The workers that got it do not know the task {job.task!r}.")
        return True

    def _add_reserved_resources(self, job: Detail, found: Explanation) -> bool:
        """If a bot could start the job but is reserving room for a larger one, add that.

        Return whether anything was added.
        """
        if not (job.plan and job.queue):
            return False
        for bot in self._fleet.keeping_from(needs_of(job.plan, job.slice)):
            if larger := first_queued(self._sql, bot.queue):
                found.kept_for = larger
                found.summary = (
                    f"The bot {bot.id!r} keeps resources free for the job {larger}, which needs "
                    f"{spelled(as_numbers(bot.wanted))}. {found.summary}"
                )
                return True
        return False

    def _queue(self, job: Detail, roles: Roles) -> Explanation:
        if job.queue is None:
            return Explanation("A relay gives it a slice once it is due.")
        if job.plan is None:
            if count := roles.consumers(job.queue):
                workers = counted(count, "worker")
                found = Explanation(f"The queue {job.queue!r} is served by {workers}.")
                _add_stuck(found, roles.nodes_consuming(job.queue), roles.stuck_workers())
                return found
            remedy = self._commands.worker(job.queue, "-Q", job.queue)
            return Explanation(f"No worker consumes the queue {job.queue!r}.", True, remedy)
        found = self.needs(needs_of(job.plan, job.slice))
        if job.slice is not None:
            which = f"{job.slice + 1} of {len(slices_of(job.plan))}"
            until = display("", job.deadline_at)
            found.summary = f"It is in slice {which} until {until}. {found.summary}"
        return found

    def _stopping(self, job: Detail, run: runs.RunningAttempt) -> Explanation:
        summary = (
            f"It {_ENDINGS.get(job.state, job.state)} {_since(job, job.ended_at)} ago, and is "
            f"stopping: its task still runs on {job.worker}, but can commit nothing.{_holding(run)}"
        )
        which = ("--", job.id) if job.id.startswith("-") else (job.id,)
        command = self._commands.ours("jobs", "cancel", "--terminate", *which)
        return Explanation(summary, hints=[f"To stop it now: {command}"])

    def _ended(self, job: Detail) -> Explanation:
        found = Explanation("")
        if job.plan and job.state in (JobState.NO_RESOURCE, JobState.EXPIRED):
            last_slice = None if job.slice is None else -1
            found = self.needs(needs_of(job.plan, last_slice))
        cause = exception_line(job.error)
        ending = f"It {_ENDINGS.get(job.state, job.state)} {_since(job, job.ended_at)} ago"
        if cause and cause not in ("cancelled", "revoked", "expired"):
            ending += f": {cause.removesuffix('.')}"
        found.summary = f"{ending}. {found.summary}".strip()
        if found.blocked:
            found.blocked = False
            found.hints.append(f"First start a worker for it: {found.remedy}")
        if job.state != JobState.SUCCEEDED:
            found.remedy = self._commands.jobs("retry", job.id)
        return found


def _running(job: Detail, run: runs.RunningAttempt | None) -> Explanation:
    summary = f"It has been running on {job.worker} for {_since(job, job.started_at)}."
    if run:
        summary += _holding(run)
    if run and run.draining:
        summary += " That worker is draining: it shuts down once its jobs end."
    if job.lease_expires_at and job.lease_expires_at < job.now:
        summary += " That worker has stopped renewing its lease, so a relay will take it back."
    return Explanation(summary)


def _add_stuck(found: Explanation, nodes: Sequence[str | None], stuck: Mapping[str, str]) -> None:
    """Name the stuck ones among the workers of a queue. It is blocked if all of them are."""
    sentences = [stuck[node] for node in nodes if node and node in stuck]
    found.summary = " ".join([found.summary, *sentences[:_MOST_STUCK]])
    found.blocked |= bool(sentences) and len(sentences) == len(nodes)


def _holding(run: runs.RunningAttempt) -> str:
    return f" It holds {spelled(run.devices)}." if run.devices else ""


def _since(job: Detail, moment: datetime | None) -> str:
    return duration((job.now - (moment or job.now)).total_seconds())


def _why_avoiding(sql: Sql, job_id: str) -> str | None:
    """Return a sentence if the job is being kept away from the bot or units where it failed."""
    detour = detoured.of_job(sql, job_id)
    if not (detour and detour.avoids):
        return None
    if detour.units:
        units = spelled(detour.devices)
        return f"Its last attempt failed on {units} of {detour.avoids}, so it waits for another."
    return f"Its last attempt failed on {detour.avoids}, so it waits for another bot."
