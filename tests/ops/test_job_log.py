"""The log on a job's page, in Chromium."""

import re

from celery import shared_task
from playwright.sync_api import expect

from tests.ops.conftest import start
from tests.project import wait_at

HAS_TASKS = True
MARKUP = "<img src=x onerror=document.body.remove()>"
# How far below the top of the box a piece of its text is, in pixels.
PLACE_OF = """(box, piece) => {
    const [text, range] = [box.firstElementChild.firstChild, new Range()];
    range.setStart(text, text.data.indexOf(piece));
    range.setEnd(text, text.data.indexOf(piece) + 1);
    return Math.round(range.getBoundingClientRect().top - box.getBoundingClientRect().top);
}"""

expect.set_options(timeout=30_000)


@shared_task(bind=True, keep_log=True)
def trains(self):
    if not self.request.retries:
        print("the first try")
        raise self.retry(countdown=0)
    print("the very start")
    print("\n".join(f"epoch {n}: loss {1 / n:.9f}" for n in range(1, 3000)))
    print(f"\x1b[32m{MARKUP}\x1b[0m \0")
    wait_at("gate")
    print("a later line\n" * 30)
    wait_at("second gate")
    print("\n".join(f"step {n}" for n in range(1000)))
    wait_at("never")


def test_the_page_follows_a_log_and_shows_it_as_text(world, cluster, page):
    cluster.standard()
    page.goto(f"{start(cluster)}/jobs/{trains.delay().id}")
    log = page.get_by_role("region", name="Log of attempt")
    expect(log).to_contain_text(f"{MARKUP} \\x00")
    expect(log).not_to_contain_text("the very start")

    assert log.evaluate("box => box.scrollTop") == 0  # which is its end
    log.evaluate("box => box.scrollTop = -200")
    before = log.evaluate(PLACE_OF, "epoch 2980:")
    world.open("gate")
    expect(log).to_contain_text("a later line")
    assert log.evaluate(PLACE_OF, "epoch 2980:") == before

    # The server now cuts off the very lines that are being read.
    log.evaluate("box => box.scrollTop = -box.scrollHeight")
    line = re.search(r"epoch \d+:", log.text_content())[0]
    before = log.evaluate(PLACE_OF, line)
    world.open("second gate")
    expect(log).to_contain_text("step 999")
    assert log.evaluate(PLACE_OF, line) == before
    assert log.text_content().count("a later line") == 30
    log.evaluate("box => box.scrollTop = 0")
    expect(log).not_to_contain_text(line)
    assert log.evaluate("box => box.scrollTop") == 0

    page.get_by_role("link", name="Show it from its start").click()
    expect(log).to_contain_text("the very start")
    page.get_by_role("link", name="Attempt 1").click()
    expect(log).to_contain_text("the first try")
