"""Keeps etcd current from one process's hooks, without ever holding up the API for long."""

import logging
import time

from networking_calico.errors import Error, UnavailableError
from networking_calico.plugins.ml2.lane import Lane, Setback
from networking_calico.resync.change_log import ChangeLog
from networking_calico.resync.reconciler import Reconciler
from networking_calico.resync.scope import Scope, TargetKind

LOG = logging.getLogger(__name__)

_HOOK_WAIT_SECONDS = 2
_MOST_PORTS_TO_WAIT_FOR = 500
_DRAIN_SECONDS = 8
_NO_KEYSTONE = "Keystone did not answer, so project labels may be missing"


class _HookLog(ChangeLog):
    actor = "Calico driver"
    race_level = logging.DEBUG


class Mirror:
    """A lane for each reason to be slow, so that no change waits for another's reason."""

    def __init__(self, reconciler: Reconciler) -> None:
        self._reconciler = reconciler
        self._prompt = Lane(self._reconcile_promptly)
        self._bulk = Lane(self._reconcile_or_pass_on)
        self._stragglers = Lane(self._reconcile_straggler)
        self._unlabelled = Lane(self._reconcile_unlabelled)

    def submit(self, scope: Scope) -> None:
        """Normally etcd is right when this returns. If not, it will be."""
        self._prompt.wait(self._prompt.add(scope), _HOOK_WAIT_SECONDS)

    def drain(self) -> None:
        deadline = time.monotonic() + _DRAIN_SECONDS
        lanes = (self._prompt, self._bulk, self._stragglers, self._unlabelled)
        if any(lane.drain(0) for lane in lanes):
            LOG.info("Calico driver is writing its backlog before it stops")
        lost = [each for lane in lanes for each in lane.drain(deadline - time.monotonic())]
        if lost:
            LOG.error(
                "Calico driver is stopping with a backlog of %d, such as %s. The startup resync or "
                "calico-resync repairs this",
                len(lost),
                ", ".join(lost[:20]),
            )

    def _reconcile_promptly(self, scope: Scope) -> Setback | None:
        try:
            expanded = self._reconciler.reader.expand(scope)
        except Exception as error:  # noqa: BLE001 - sorted out by _keep_or_pass_on
            return self._keep_or_pass_on(scope, error)
        dependants = expanded - scope
        if len(dependants) > _MOST_PORTS_TO_WAIT_FOR:
            self._bulk.add(dependants)
            expanded = expanded - dependants
        return self._reconcile_or_pass_on(expanded)

    def _reconcile_or_pass_on(self, scope: Scope) -> Setback | None:
        outstanding, error = self._reconcile_deferring_labels(scope)
        return self._keep_or_pass_on(outstanding, error) if error else None

    def _keep_or_pass_on(self, scope: Scope, error: Exception) -> Setback | None:
        """An outage would stop whatever comes next too. Any other fault may be this scope's own."""
        if isinstance(error, UnavailableError):
            return Setback(scope, str(error))
        self._stragglers.add(scope, _reason(error))
        return None

    def _reconcile_straggler(self, scope: Scope) -> Setback | None:
        outstanding, error = self._reconcile_deferring_labels(scope)
        return Setback(outstanding, _reason(error)) if error else None

    def _reconcile_deferring_labels(self, scope: Scope) -> tuple[Scope, Exception | None]:
        """Ports whose project labels are not to be had count as done here."""
        outstanding, error, unlabelled = self._reconcile(scope)
        if unlabelled:
            self._unlabelled.add(unlabelled, _NO_KEYSTONE)
        return outstanding, error

    def _reconcile_unlabelled(self, scope: Scope) -> Setback | None:
        outstanding, error, unlabelled = self._reconcile(scope)
        if error:
            return Setback(outstanding | unlabelled, _reason(error))
        return Setback(unlabelled, _NO_KEYSTONE) if unlabelled else None

    def _reconcile(self, scope: Scope) -> tuple[Scope, Exception | None, Scope]:
        """Returns what is outstanding, why, and the ports that wait for Keystone."""
        try:
            outcome = self._reconciler.reconcile(self._reconciler.reader.expand(scope))
        except Exception as error:
            if not isinstance(error, Error):
                LOG.exception("Calico driver met a bug")
            return scope, error, Scope()
        _HookLog(self._reconciler.keyspace).outcome(outcome)
        unlabelled = Scope(t for t in outcome.retry if t.kind is TargetKind.PORTS_OF_PROJECT)
        left = Scope(outcome.retry) - unlabelled
        reason = outcome.error or (Error(outcome.retry[min(left)]) if left else None)
        return left, reason, unlabelled


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, Error) else repr(error)
