"""A gateway that imports this gives up on a slow request at once."""

from taskqueues.gateway import bodies, guard

bodies.BODY_SECONDS = guard.BODY_SECONDS = 0.5
