"""Hands scopes to this process's mirror once their changes are committed."""

import functools
import logging
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from oslo_db import exception as db_exception

from networking_calico.plugins.ml2.connections import Connections, PerProcess
from networking_calico.plugins.ml2.mirror import Mirror
from networking_calico.resync.scope import Scope

LOG = logging.getLogger(__name__)

_PENDING = "networking_calico.pending"


def never_fails(hook: Callable[..., None]) -> Callable[..., None]:
    """For an error in a post-commit hook, Neutron may delete the object that it has just made."""

    @functools.wraps(hook)
    def guarded(*args: Any, **kwargs: Any) -> None:
        try:
            hook(*args, **kwargs)
        except Exception:
            LOG.exception("Calico driver met a bug; run calico-resync to repair what it missed")

    return guarded


class Dispatcher:
    def __init__(self, connections: Connections) -> None:
        self._mirror = PerProcess(lambda: Mirror(connections.hook_reconciler()))

    def submit(self, context: Any, scope: Scope) -> None:
        """``context`` is the request's."""
        if not scope:
            return
        try:
            session = context.transaction_ctx.session
        except db_exception.NoEngineContextEstablished:
            session = None
        if session is not None and session.in_transaction():
            self.submit_after(session, scope)
        else:
            self._mirror.get().submit(scope)

    def submit_after(self, session: "sa.orm.Session", scope: Scope) -> None:
        """Until the session's transaction ends, no other connection could see its change."""
        if _PENDING not in session.info:
            sa.event.listen(session, "after_transaction_end", self._transaction_ended)
        session.info[_PENDING] = session.info.get(_PENDING, Scope()) | scope

    def drain(self) -> None:
        if mirror := self._mirror.peek():
            mirror.drain()

    @never_fails
    def _transaction_ended(self, session: "sa.orm.Session", transaction: Any) -> None:
        if transaction.parent is None and (scope := session.info[_PENDING]):
            session.info[_PENDING] = Scope()
            self._mirror.get().submit(scope)
