import os
import re

import pytest
from playwright.sync_api import sync_playwright
from prometheus_client.parser import text_string_to_metric_families

from tests.support import fetch, program


def start(cluster, *options, **kwargs):
    flower = cluster.flower(*options, **kwargs)
    flower.wait_ready()
    return re.search(r"Flower is at (\S+)/queues", flower.output())[1]


def metrics(base, login=None):
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(fetch(f"{base}/metrics", login).text)
        for sample in family.samples
    }


def put_on_probation(world, bot, cause="OSError: no disk"):
    world.app.matcher.assert_bot({"id": bot, "pool": "lab"})
    world.sql(
        """
        INSERT INTO taskqueues.streaks VALUES (
            :bot, '', '', :bot, 5, '{last-job}', '{}', '{}', '{}', '{}', :cause,
            now(), now(), now(), now(), 0, now() + interval '1 hour')
        """,
        bot=bot,
        cause=cause,
    )


@pytest.fixture
def page():
    """A browser's page, which may ask nothing of another host and must meet no script error."""
    wrong = []
    with sync_playwright() as playwright:
        flags = ["--no-proxy-server", *["--no-sandbox"] * (os.geteuid() == 0)]
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=flags)
        made = browser.new_page(http_credentials={"username": "ops", "password": "s3cret"})
        made.on("pageerror", lambda error: wrong.append(error))
        made.on(
            "request", lambda r: r.url.startswith(("http://127.0.0.1", "data:")) or wrong.append(r)
        )
        yield made
        browser.close()
    assert not wrong
