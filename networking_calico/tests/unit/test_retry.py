import itertools
import logging

import pytest

from networking_calico.util import threads
from networking_calico.util.errors import Error, UnavailableError
from networking_calico.util.threads import Job


@pytest.mark.parametrize(("fault", "longest"), [(UnavailableError, 5), (Error, 60)])
def test_a_job_backs_off_further_from_a_fault_that_needs_an_operator(fault, longest, caplog):
    pauses = []

    def step():
        raise fault("no good")

    Job("job", step, 0).run(lambda pause: pauses.append(pause) or len(pauses) > 20)

    assert (pauses[:4], pauses[-1]) == ([0, 0.5, 1, 2], longest)
    assert caplog.messages == ["Calico's job will try again: no good"]


def test_an_outage_gets_a_complaint_and_one_recovery_however_often_a_step_is_idle(
    caplog, monkeypatch
):
    caplog.set_level(logging.INFO)
    steps = itertools.count(1)

    def step():
        if (number := next(steps)) == 20:
            monkeypatch.setattr(threads, "_CALM_SECONDS", 0)
        elif number < 20 and number % 2:
            raise UnavailableError("etcd is away")

    pauses = []
    Job("job", step, 0).run(lambda pause: pauses.append(pause) or len(pauses) > 30)

    assert caplog.messages == [
        "Calico's job will try again: etcd is away",
        "Calico's job works again",
    ]
