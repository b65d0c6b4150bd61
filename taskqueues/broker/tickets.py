"""Pushing jobs' tickets to their Redis lists, and popping several at once.

A ticket (`model/messages/ticket.py`) travels in a message of kombu's format, so that a worker's
main process can wait for it together with plain Celery messages.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple, cast

from taskqueues.broker.connection import RedisLink
from taskqueues.model.batching import MOST_BYTES, MOST_JOBS, SET_MILLISECONDS, SET_OVERHEAD
from taskqueues.model.messages.ticket import HEADER, TICKET_TASK, Ticket, checked
from taskqueues.model.records import Lane

# Without `ensure_ascii`, `_POP` can compare a task's name as it stands in the message.
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False, ensure_ascii=False).encode

# A message begins with its ticket, so that `_POP` can read the ticket without parsing the rest.
_START = f'{{"headers":{{"{HEADER}":'
_AFTER_TICKET = f',"task":"{TICKET_TASK}","id":"taskqueues-ticket"}}'

# For each key, the arguments have a place, a count, and that many messages. Place -1 is the back.
_PUSH = """
local at = 1
for _, key in ipairs(KEYS) do
    local first, count = tonumber(ARGV[at]), tonumber(ARGV[at + 1])
    for number = 0, count - 1 do
        local message, place = ARGV[at + 2 + number], first + number
        local behind = first >= 0 and redis.call('LINDEX', key, -place - 1)
        if not behind then redis.call('LPUSH', key, message)
        elseif place == 0 then redis.call('RPUSH', key, message)
        else redis.call('LINSERT', key, 'AFTER', behind, message) end
    end
    at = at + 2 + count
end
"""

# `pop` describes this.
_POP = f"""
local costs, are_open = cjson.decode(ARGV[1]), ARGV[2]
local jobs, spent, bytes = tonumber(ARGV[3]), tonumber(ARGV[4]), 0
for number, key in ipairs(KEYS) do
    local message, taken = redis.call('LINDEX', key, -1), {{}}
    if message then
        while message and jobs > 0 and bytes < {MOST_BYTES}
                and are_open:sub(number, number) == '1' do
            local patience, count, size, task = message:match(
                '^{_START}%[false,(%d+),(%d+),(%d+),"([^"]*)",')
            local cost, last = costs[task or ''], message:find('{_AFTER_TICKET}', 1, true)
            if not (cost and last) then break end
            cost = math.max(cost * count, patience == '0' and {SET_OVERHEAD} or 0)
            if spent > 0 and spent + cost > {SET_MILLISECONDS} + 1e-6 then break end
            redis.call('RPOP', key)
            taken[#taken + 1] = message:sub({len(_START) + 1}, last - 1)
            jobs, bytes, spent = jobs - count, bytes + size, spent + cost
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
    most_jobs: int = MOST_JOBS
    # The milliseconds of work that it has already.
    spent: float = 0


class Source(NamedTuple):
    """A list from which to pop. If it is closed, only the main process may take its messages."""

    lane: Lane
    is_open: bool = True


def push(link: RedisLink, messages: Iterable[Outgoing]) -> None:
    """Publish the tickets, in one round trip."""
    keys, given = list[str](), list[str]()
    for (lane, detour, place), run in groupby(messages, lambda each: each[1:]):
        keys.append(link.list_key(detour or lane.queue, lane.priority))
        rest = _rest_for(lane)
        encoded = [
            f'{_START}{_encode(ticket)}{rest}{ticket.generations[0]}@{ticket.queued_at}"}}}}'
            for ticket, *_ in run
        ]
        given += [str(-1 if place is None else place), str(len(encoded)), *encoded]
    link.run_script(_PUSH, keys, given)


def pop(
    link: RedisLink, sources: Sequence[Source], appetite: Appetite
) -> tuple[Lane | None, list[Ticket]]:
    """Take about 20 ms of work from the front of the first list that has any message.

    Return that list's lane, or None if all are empty. It stops at the first message that is not
    for the caller, such as a plain Celery message or a task that is not in `appetite`. So no job
    passes another, and it may take nothing.
    """
    keys = [link.list_key(*source.lane) for source in sources]
    are_open = "".join(["1" if source.is_open else "0" for source in sources])
    given = [_encode(appetite.costs), are_open, str(appetite.most_jobs), str(appetite.spent)]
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
