"""After a refusal, find the objects that cause it, so that the rest of their scope gets through."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable

from networking_calico import mirror
from networking_calico.errors import StoppedError, UnavailableError
from networking_calico.etcd.refusals import FullError
from networking_calico.model.keys import Keyspace
from networking_calico.model.targets import Scope, Target
from networking_calico.reconciler.outcome import Outcome
from networking_calico.reconciler.scope import object_of

# Enough to find two objects in a page. With more failures, the cause is probably a general one.
_MOST_FAILURES = 20
_GENERAL_FAULTS = (UnavailableError, FullError, StoppedError)


def isolate(failed: Outcome, reconcile: Callable[[Scope], Outcome], keyspace: Keyspace) -> Outcome:
    """Bisect what is to be retried. The result has an error only if the fault is a general one."""
    if failed.error is None or isinstance(failed.error, _GENERAL_FAULTS):
        return failed
    by_object: dict[tuple[str, str], list[Target]] = defaultdict(list)
    for target in failed.retry:
        if target.kind not in mirror.FAN_OUT_KINDS:
            object_type, object_id = object_of(target, keyspace)
            by_object[object_type.name, object_id].append(target)

    outcome, failures = dataclasses.replace(failed, error=None), 0
    suspects = [sorted(by_object)]
    while suspects:
        objects = suspects.pop()
        middle = len(objects) // 2
        for half in (objects[:middle], objects[middle:]) if middle else ():
            scope = Scope(target for each in half for target in by_object[each])
            tried = reconcile(scope)
            others = {target: why for target, why in outcome.retry.items() if target not in scope}
            outcome = dataclasses.replace(outcome, retry=others).followed_by(tried)
            if tried.error:
                failures += 1
                if isinstance(tried.error, _GENERAL_FAULTS) or failures == _MOST_FAILURES:
                    return outcome
                suspects.append(half)
    return dataclasses.replace(outcome, error=None)
