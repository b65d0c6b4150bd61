"""Converts job filters between their text form, in forms and URLs, and their parsed values."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress

from taskqueues.api.filters import FILTERS
from taskqueues.dashboard.page import Page
from taskqueues.errors import TaskQueuesError
from taskqueues.model.parsing.durations import parse_duration, parse_when
from taskqueues.model.tags import check_tags, parse_tags
from taskqueues.model.text import show

# An empty argument means "no filter". To search for jobs whose queue or cause is empty, links use
# these placeholders.
NO_QUEUE, NO_CAUSE = "(none yet)", "(none)"

_BETWEEN_TAGS = re.compile(r"(?<![,\s])[,\s]+(?=[\w./:-]+=)")


def typed_filters(page: Page) -> dict[str, str]:
    typed = {name: page.text(name, strip=name != "cause") for name in FILTERS}
    typed["state"] = ",".join(filter(None, page.texts("state")))
    return {name: value for name, value in typed.items() if value}


def read_filters(typed: Mapping[str, str]) -> dict[str, object]:
    filters: dict[str, object] = {**typed}
    for name, empty in (("queue", NO_QUEUE), ("cause", NO_CAUSE)):
        if typed.get(name) == empty:
            filters[name] = ""
    if "state" in typed:
        filters["state"] = typed["state"].split(",")
    if "tags" in typed:
        filters["tags"] = read_tags(typed["tags"])
    if "running_over" in typed:
        filters["running_over"] = parse_duration(typed["running_over"], "running_over")
    return filters | {
        end: parse_when(typed[end], end) for end in ("since", "until") if end in typed
    }


def read_tags(typed: str) -> dict[str, str]:
    if not typed.startswith("{"):
        return parse_tags(_BETWEEN_TAGS.split(typed))
    try:
        return check_tags(json.loads(typed))
    except (ValueError, RecursionError):
        raise TaskQueuesError(
            f'the tags {show(typed)} are not JSON; write tenant=acme, or {{"tenant": "acme"}}'
        ) from None


def tag_filter(key: str, value: str) -> str:
    """Format one tag so that `read_tags` parses it back. A value such as `a, b=c` needs JSON."""
    with suppress(TaskQueuesError):
        if read_tags(f"{key}={value}") == {key: value}:
            return f"{key}={value}"
    return json.dumps({key: value}, ensure_ascii=False)
