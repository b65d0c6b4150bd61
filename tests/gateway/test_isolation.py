"""Nothing that one tenant or its worker can observe depends on what another has sent or returned.

The same random requests are made twice, with different secrets for the second tenant. The first
tenant's answers must be the same both times, apart from ids and times.
"""

import json
import random
import re

import pytest

VARYING = re.compile(
    r"\d{4}-\d\d-\d\dT[\d:.+]+|[0-9a-f]{8}-[0-9a-f-]{27}(\.[\w-]+)?|\.[0-9a-f]{32}|[0-9]+\.[0-9]+\.ID"
)
ACTIONS = """
    submit submit submit chain keyed idempotent claim claim claim end fail step wait child log
    emit emit_to get get list results read_log cancel retry parts
"""


class Party:
    def __init__(self, gateway, name, secret):
        self.name, self.secret, self.seen = name, secret, []
        flags = ["--submit=a", f"--pool={name}", f"--tag=tenant={name}"]
        self.producer = gateway.client(name, *flags)
        self.worker = gateway.client(f"{name}-worker", "--submit=a", f"--work={name}")
        self.job_ids, self.attempts = [], []

    def ask(self, client, path, body=None):
        response = client.request("GET" if body is None else "POST", f"/v1/{path}", json=body)
        assert response.status_code < 500, response.text
        self.seen.append((path, response.status_code, response.text))
        return response.json()

    def act(self, world, action, job_id, attempt, name):
        """The ids may be the other party's. The names of keys and events are the same for both."""
        call = {"task": "a", "args": [self.secret], "dimensions": {"pool": self.name}}
        sent = {
            "submit": call,
            "chain": {"chain": [call, call]},
            "keyed": call | {"key": name, "on_key": "replace"},
            "idempotent": call | {"idempotency_key": name},
        }
        part = {"name": name, "number": 1}
        on_attempt = {
            "end": ("end", {"result": self.secret}),
            "fail": ("end", {"error": self.secret}),
            "step": ("parts", part | {"name": "step", "kind": "step", "value": self.secret}),
            "wait": ("parts", part | {"kind": "event"}),
            "child": ("jobs", sent["keyed"]),
            "log": ("renew", {"log": self.secret, "progress": self.secret}),
            "parts": ("parts", None),
        }
        others = {
            "emit": ("events", {"name": name, "value": self.secret}),
            "emit_to": ("events", {"name": name, "value": self.secret, "to": job_id}),
            "get": (f"jobs/{job_id}", None),
            "list": ("jobs", None),
            "results": ("results", {"ids": [job_id]}),
            "read_log": (f"jobs/{job_id}/log", None),
            "cancel": (f"jobs/{job_id}/cancel", {"workflow": True}),
            "retry": (f"jobs/{job_id}/retry", {}),
        }
        if action in sent:
            self.job_ids.append(self.ask(self.producer, "jobs", sent[action])["id"])
        elif action in on_attempt:
            self.ask(
                self.worker, f"attempts/{attempt}/{on_attempt[action][0]}", on_attempt[action][1]
            )
        elif action in others:
            self.ask(self.producer, *others[action])
        else:
            self.claim_all(world)

    def claim_all(self, world):
        """Take every waiting job, since the order of a queue's jobs depends on timing."""
        found = []
        waiting = """state IN ('pending', 'queued') AND tags ->> 'tenant' = :name AND NOT EXISTS (
            SELECT FROM taskqueues.live_jobs AS own, taskqueues.ahead_of(own.id, order_key)
            WHERE own.id = jobs.id AND is_behind)"""
        while world.count("jobs", waiting, name=self.name):
            found += self.worker.claim("a", bot=f"b{len(self.attempts)}", count=64, wait=0.2)
        created = dict(world.sql("SELECT id, created_at FROM taskqueues.payloads"))
        found.sort(key=lambda attempt: created[attempt["id"]])
        self.attempts += [attempt["attempt"] for attempt in found]
        self.seen.append(("claims", 200, json.dumps(found)))


def observed(world, gateway, seed, run, secret):
    rng = random.Random(seed)
    one, other = Party(gateway, f"one{run}", "own"), Party(gateway, f"other{run}", secret)
    for party in (one, other):
        party.act(world, "submit", None, None, None), party.claim_all(world)
    for _ in range(150):
        party, about = rng.choice(
            [(one, one), (one, other), (other, other), (other, one)] * 2
            + [(one, one), (other, other)] * 3
        )
        job_id, attempt = (
            ids[-1 - int(rng.random() * min(len(ids), 4))]
            for ids in (about.job_ids, about.attempts)
        )
        party.act(world, rng.choice(ACTIONS.split()), job_id, attempt, rng.choice("xy"))
    assert any(secret in text for _, _, text in other.seen)
    kept = [each for each in one.seen if each[0] != "jobs" or each[1] != 200]
    lists = [
        sorted(x["id"] for x in json.loads(text)["jobs"])
        for path, status, text in one.seen
        if (path, status) == ("jobs", 200)
    ]
    assert not [text for _, _, text in one.seen if secret in text]
    text = VARYING.sub("ID", json.dumps([kept, lists]).replace(one.name, "one"))
    return re.sub(r"pending|queued", "waiting", text).split("], [")


@pytest.mark.parametrize("seed", range(3))
def test_a_tenant_observes_nothing_of_another(world, unstarted, configure, seed):
    configure(probation_after=0, lease_seconds=600)
    gateway = unstarted.start()
    first = observed(world, gateway, seed, 1, "s3cret")
    assert observed(world, gateway, seed, 2, "quite another s3cret") == first
