"""Requests that schemathesis makes from the OpenAPI document get no 500, and documented answers."""

import copy
import itertools
import json
import os
import re
from collections import defaultdict

import pytest
import requests
from hypothesis import Phase, given, settings

# In `make oldest`, the old dependencies leave room only for an older one.
schemathesis = pytest.importorskip("schemathesis", minversion="4")
jsonschema_rs = pytest.importorskip("jsonschema_rs")
GenerationMode = schemathesis.GenerationMode

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "5"))

# A generated body is mostly refused for its first fault. So each of its fields is also sent by
# itself, in each of these bodies, which are accepted as they are.
TASK, PART = {"task": "a"}, {"name": "a", "number": 1}
SOUND = {
    "/v1/jobs": [TASK, {"chain": [TASK, TASK]}, {"chord": [TASK], "body": TASK}],
    "/v1/events": [{"name": "a"}],
    "/v1/results": [{"ids": []}],
    "/v1/claims": [{"bot": "b", "tasks": ["a"]}],
    "/v1/renewals": [{"attempts": []}],
    "/v1/ends": [{"ends": []}],
    "/v1/leave": [{"bot": "b"}],
    "/v1/attempts/{attempt}/jobs": [TASK],
    "/v1/attempts/{attempt}/renew": [{"progress": 1}],
    "/v1/attempts/{attempt}/log": [{"text": "a", "start": 0}],
    "/v1/attempts/{attempt}/parts": [PART | {"kind": "step"}],
    "/v1/attempts/{attempt}/end": [{"error": "e"}],
}
# A short run seldom draws these, so every field gets each of them.
TEXTS = ["", "\0", "9999-12-31T23:59:59-23:00", "9" * 5000]
AWKWARD = [*TEXTS, "\ud800", 2**31, 2**50, 10**400, ["\0"], {"\0": "\ud800"}, {"a": 1e308}]
AWKWARD.append({"__type__": "datetime", "__value__": 1})


def simplified(document):
    """Every request has a good token, and calls within calls are small, or drawing one is slow."""
    del document["security"]
    schemas = document["components"]["schemas"]
    fields = {
        name: schemas["CallBody"]["properties"][name] for name in ("args", "immutable", "key")
    }
    inner = {"properties": fields | {"task": {"const": "a"}}, "required": ["task"]}
    schemas = json.loads(json.dumps(schemas).replace('schemas/CallBody"', 'schemas/Inner"'))
    document["components"]["schemas"] = schemas | {"Inner": schemas["CallBody"] | inner}
    return document


def without_wait(fields):
    """Keep only a `wait` that is refused."""
    try:
        return fields | {"wait": 0} if 0 < float(fields["wait"]) <= 60 else fields
    except (TypeError, ValueError, LookupError, OverflowError):
        return fields


class Fuzzer:
    def __init__(self, gateway, session):
        self.session, self.url = session, gateway.url
        self.worker = gateway.client("worker", "--submit", "*", "--work", "real")
        self.other = gateway.client("other", "--submit", "*", "--work", "idle")
        step = self.other.submit(chain=[TASK, TASK])
        self.job_ids = itertools.cycle([self.other.submit("a"), step])
        self.numbers, self.attempt = itertools.count(), None
        self.statuses, self.failures = defaultdict(set), []

    def running_attempt(self):
        if not self.attempt:
            self.worker.submit("a", dimensions={"pool": "real"})
            # A bot whose jobs keep failing would go on probation.
            [self.attempt] = self.worker.claim("a", bot=f"b{next(self.numbers)}")
        return self.attempt["attempt"]

    def try_all_of(self, case):
        case.query, case.body = without_wait(case.query), without_wait(case.body)
        if case.path_parameters:
            self.send(case)
        self.send_with_real_ids(case)
        if isinstance(body := case.body, dict):
            for sound, field in itertools.product(SOUND.get(case.path, ()), body):
                case.body = sound | {field: body[field]}
                self.send_with_real_ids(case)

    def try_awkward_values(self, operation, document):
        for parameter, text in itertools.product(operation.query, TEXTS):
            self.send_with_real_ids(operation.Case(query={parameter.name: text}))
        if operation.method == "post" and operation.path in SOUND:
            body = document["paths"][operation.path]["post"]["requestBody"]
            [name] = re.findall(r"schemas/(\w+)", str(body))
            fields = document["components"]["schemas"][name]["properties"]
            sound = SOUND[operation.path][0]
            for field, value in itertools.product(fields, AWKWARD):
                self.send_with_real_ids(operation.Case(body=sound | {field: value}))

    def send_with_real_ids(self, case):
        if "{job_id}" in case.path:
            case.path_parameters = {"job_id": next(self.job_ids)}
        if "{attempt}" in case.path:
            case.path_parameters = {"attempt": self.running_attempt()}
        status = self.send(case)
        if status == 409 or (status == 200 and case.path.endswith("/end")):
            self.attempt = None

    def send(self, case):
        client = self.worker if "{attempt}" in case.path else self.other
        headers = {"Authorization": f"Bearer {client.token}"}
        options = case.as_transport_kwargs(base_url=self.url) | {"headers": headers}
        response = self.session.request(**options, timeout=50)
        self.statuses[case.operation.label].add(response.status_code)
        self.check_answer(case, response)
        if response.status_code >= 500 or not (response.ok or response.json()["error"]):
            self.failures.append(ascii((case.operation.label, case.query, case.body))[:300])
        return response.status_code

    def check_answer(self, case, response):
        """It must be strict JSON, and what the document says."""
        answers = self.document["paths"][case.path][case.method.lower()]["responses"]
        answer = answers.get(str(response.status_code), answers["4XX"])
        schema = answer["content"]["application/json"]["schema"]
        assert schema
        value = json.loads(response.text, parse_constant=pytest.fail)
        jsonschema_rs.validate(schema | {"components": self.document["components"]}, as_utf8(value))


def as_utf8(value):
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def test_no_request_gets_a_500(gateway):
    with requests.Session() as session:
        session.trust_env = False
        fuzzer = Fuzzer(gateway, session)
        document = fuzzer.other.request("GET", "/openapi.json").json()
        fuzzer.document = copy.deepcopy(document)
        schema = schemathesis.openapi.from_dict(simplified(document))
        operations = [each.ok() for each in schema.get_all_operations()]
        for operation in operations:
            fuzzer.try_awkward_values(operation, document)
        for operation, mode in itertools.product(operations, GenerationMode):
            if mode is GenerationMode.NEGATIVE and not (operation.body or operation.query):
                continue  # any string is an id

            @settings(max_examples=EXAMPLES, phases=[Phase.generate])
            @given(operation.as_strategy(generation_mode=mode))
            def fuzz(case):
                fuzzer.try_all_of(case)

            fuzz()
    assert not fuzzer.failures, "\n".join(fuzzer.failures)
    assert "Traceback" not in gateway.process.output()
    # It got past the checks of every route.
    assert [x.label for x in operations if min(fuzzer.statuses[x.label]) >= 300] == []
