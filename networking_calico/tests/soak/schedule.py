"""Which faults come when. A round is some steps and then a check; a step is faults at once."""

import itertools

from networking_calico.tests.soak import drift, failover, faults

_NOT_OF_ETCD = (
    (faults.DATABASE_FAULTS, 0.3),
    (faults.WORKER_FAULTS, 0.3),
    (faults.API_FAULTS, 0.45),
)


def rounds(dice, count, most_steps, data_loss):
    """Yield rounds that hold `count` faults in all."""
    losses = itertools.cycle(faults.DATA_LOSSES)
    # Each takes as long as a whole round, so most rounds have none.
    mistakes = itertools.cycle([*faults.MISTAKES, *[None] * 8])
    damages = _damages(dice)
    while count:
        if data_loss:
            # Alone in its round, because the resync that it sets off repairs any earlier loss.
            steps = [_step(dice, [next(losses)])]
        elif damage := next(damages):
            # Alone in its round, because the promise runs from its end.
            steps = [damage]
        else:
            steps = [_step(dice) for _ in range(dice.randint(1, most_steps))]
            # Alone in its step: while production stands still, a copy passes for a restore.
            if mistake := next(mistakes):
                steps.insert(0, [mistake])
        kept = []
        for step in steps:
            if count:
                kept.append(step[:count])
                count -= len(kept[-1])
        yield kept


def _damages(dice):
    """Yield each round's step of damage to etcd or of a failover, or None."""
    edits = itertools.cycle(drift.EDITS)
    for lap in itertools.count():
        yield [drift.take_all_workers_down, *next(edits)]
        # Other faults can delay a repair. CI runs only the first lap, and on a busy machine.
        yield [*next(edits), *_choose(dice, _NOT_OF_ETCD if lap else ())]
        yield [drift.kill_a_resync_as_it_writes]
        others = _choose(dice, _NOT_OF_ETCD) if lap else [faults.kill_an_api_process]
        yield [faults.fill_etcd, *others]
        yield from [None] * 2
        yield [failover.fail_the_database_over]
        yield from [None] * 2
        yield [failover.switch_the_database_over if lap % 2 else failover.fail_the_database_over]
        yield from [None] * 4


def _step(dice, data_loss=None):
    """At most one fault a server. The API's is last, so it may hit changes that are held up."""
    chances = [(data_loss, 1) if data_loss else (faults.ETCD_OUTAGES, 0.45), *_NOT_OF_ETCD]
    while True:
        if step := _choose(dice, chances):
            return step


def _choose(dice, chances):
    return [dice.choice(family) for family, chance in chances if dice.random() < chance]
