"""Pushing jobs' tickets to their Redis lists, and popping several at once.

A ticket (`model/messages/ticket.py`) travels in a message of kombu's format, so that a worker's
main process can wait for it together with plain Celery messages.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple, cast

from taskqueues.broker.connection import RedisLink
from taskqueues.model.batching import MOST_BYTES, MOST_JOBS, SET_MILLISECONDS
from taskqueues.model.messages.ticket import HEADER, TICKET_TASK, Ticket, checked
from taskqueues.model.records import Lane

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode

# A message begins with its ticket, so that `_POP` can read the ticket without parsing the rest.
_START = f'{{"headers":{{"{HEADER}":'
_AFTER_TICKET = f',"task":"{TICKET_TASK}","id":"taskqueues-ticket"}}'

_INSERT = """
for number = 2, #ARGV do
    local place = ARGV[1] + number - 2
    local behind = redis.call('LINDEX', KEYS[1], -place - 1)
    if place == 0 then redis.call('RPUSH', KEYS[1], ARGV[number])
    elseif behind then redis.call('LINSERT', KEYS[1], 'AFTER', behind, ARGV[number])
    else redis.call('LPUSH', KEYS[1], ARGV[number]) end
end
"""

# `pop` describes this. A batch task has a size instead of a cost, and shares a set with no other.
_POP = f"""
local costs, sizes = cjson.decode(ARGV[1]), cjson.decode(ARGV[2])
local most, are_open = tonumber(ARGV[3]), ARGV[4]
local jobs, bytes, spent, budget, batch, taken = 0, 0, 0, {SET_MILLISECONDS}, nil, {{}}

local function add(patience, count, size, task)
    patience, count = tonumber(patience), tonumber(count)
    local cost, its_batch = costs[task] or 0, sizes[task] and task
    local fits = its_batch == batch and math.min(budget, patience) > 0 and bytes < {MOST_BYTES}
        and spent + cost <= math.min(budget, patience) and jobs + count <= (sizes[task] or most)
    if not (costs[task] or its_batch) or (jobs > 0 and not fits) then return false end
    jobs, bytes, spent, batch = jobs + count, bytes + size, spent + cost, its_batch
    budget = math.min(budget, patience)
    return true
end

if ARGV[5] and not add(ARGV[5], ARGV[6], ARGV[7], ARGV[8]) then return end
for number, key in ipairs(KEYS) do
    local message = redis.call('LINDEX', key, -1)
    if message then
        while message and string.sub(are_open, number, number) == '1' do
            local patience, count, size, task = string.match(
                message, '^{_START}%[false,(%d+),(%d+),(%d+),("[^"]*"),')
            local last = task and string.find(message, '{_AFTER_TICKET}', 1, true)
            if not (last and add(patience, count, size, cjson.decode(task))) then break end
            redis.call('RPOP', key)
            taken[#taken + 1] = string.sub(message, {len(_START) + 1}, last - 1)
            message = redis.call('LINDEX', key, -1)
        end
        return number .. ' [' .. table.concat(taken, ',') .. ']'
    end
end
"""


class Outgoing(NamedTuple):
    ticket: Ticket
    lane: Lane
    # The list to push to, if it is not the queue's own. See `model/detours.py`.
    detour: str | None = None
    # The number of messages that stay ahead of this one. With None, it goes to the back.
    place: int | None = None


class Appetite(NamedTuple):
    """Which jobs a pool process may take by itself, and how many."""

    # For each task that it may take: how many milliseconds it expects one job to last.
    costs: Mapping[str, float]
    # For each batch task that it may take: the size of a batch.
    batch_sizes: Mapping[str, int]
    most_jobs: int = MOST_JOBS


class Source(NamedTuple):
    """A list from which to pop. If it is closed, only the main process may take its messages."""

    lane: Lane
    is_open: bool = True


def push(link: RedisLink, messages: Iterable[Outgoing]) -> None:
    """Publish the tickets, in one round trip."""
    with link.redis.pipeline(transaction=False) as pipeline:
        for (lane, detour, place), run in groupby(messages, lambda each: each[1:]):
            key, rest = link.list_key(detour or lane.queue, lane.priority), _rest_for(lane)
            encoded = [
                f'{_START}{_encode(ticket)}{rest}{ticket.generations[0]}@{ticket.queued_at}"}}}}'
                for ticket, *_ in run
            ]
            if place is None:
                pipeline.lpush(key, *encoded)
            else:
                pipeline.eval(_INSERT, 1, key, place, *encoded)
        pipeline.execute()


def pop(
    link: RedisLink, sources: Sequence[Source], appetite: Appetite, first: Ticket | None = None
) -> tuple[Lane | None, list[Ticket]]:
    """Take a set of tickets from the front of the first list that has any message.

    Return that list's lane, or None if all are empty. The set ends before the first message that
    does not belong in it: a plain Celery message, a task that is not in `appetite`, or a job that
    would make the set too long for the patience of any of its jobs. So no job passes another, and
    the set can be empty. `first` is a ticket that the caller already has, which begins the set.
    """
    keys = [link.list_key(*source.lane) for source in sources]
    are_open = "".join(["1" if source.is_open else "0" for source in sources])
    costs, sizes = _encode(appetite.costs), _encode(appetite.batch_sizes)
    given: list[str | int] = [costs, sizes, appetite.most_jobs, are_open]
    if first:
        given += [first.patience, first.jobs, first.bytes, first.task]
    if (answer := link.run_script(_POP, keys, given)) is None:
        return None, []
    number, _, found = cast(bytes, answer).partition(b" ")
    try:
        tickets = [ticket for each in json.loads(found) if (ticket := checked(each))]
    except ValueError:  # the relay's audit publishes the jobs again
        tickets = []
    return sources[int(number) - 1].lane, tickets


def _rest_for(lane: Lane) -> str:
    """Return the part of a message between its ticket and the value of its `delivery_tag`."""
    # Use the default exchange, so that kombu needs no binding and stores none in Redis.
    where = _encode({"exchange": "", "routing_key": lane.queue})
    return (
        f'{_AFTER_TICKET},"body":"","content-type":"text/plain","content-encoding":"utf-8",'
        f'"properties":{{"priority":{lane.priority},"delivery_info":{where},"delivery_tag":"'
    )
