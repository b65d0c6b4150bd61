import pytest

from tests.workflows.bodies import BODIES, EVENTS, MENDED


@pytest.fixture(autouse=True)
def _afresh():
    for each in (BODIES, EVENTS, MENDED):
        each.clear()
