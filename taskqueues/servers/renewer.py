"""Renewing leases from a process that has nothing but the settings."""

from collections.abc import Collection
from functools import cached_property

from taskqueues.db.engine import Database
from taskqueues.model.attempts import Delivery, Leases
from taskqueues.servers.remote import Remote
from taskqueues.settings import Settings
from taskqueues.store.lifecycle import leases


class Renewer:
    """Has the `renew` of `Servers`. Unlike `Servers`, it can be pickled until it is first used."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @cached_property
    def _db(self) -> Database:
        return Database(self.settings)

    def renew(self, deliveries: Collection[Delivery], *, stopping: bool) -> Leases:
        if self.settings.gateway_url:
            return Remote(self._db, self.settings).renew(deliveries, stopping=stopping)
        return leases.renew(self._db, deliveries, self.settings.lease_seconds, stopping=stopping)
