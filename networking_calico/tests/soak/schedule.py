"""Which faults come when. A round is some steps and then a check; a step is faults at once."""

import itertools

from networking_calico.tests.soak import faults


def rounds(dice, count, most_steps, data_loss):
    """Yield rounds that hold `count` faults in all."""
    losses = itertools.cycle(faults.DATA_LOSSES)
    # Each takes as long as a whole round, so most rounds have none.
    mistakes = itertools.cycle([*faults.MISTAKES, *[None] * 8])
    while count:
        if data_loss:
            # Alone in its round, because the resync that it sets off repairs any earlier loss.
            steps = [_step(dice, [next(losses)])]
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


def _step(dice, data_loss=None):
    """At most one fault a server. The API's is last, so it may hit changes that are held up."""
    chances = [
        (data_loss, 1) if data_loss else (faults.ETCD_OUTAGES, 0.45),
        (faults.DATABASE_FAULTS, 0.3),
        (faults.WORKER_FAULTS, 0.3),
        (faults.API_FAULTS, 0.45),
    ]
    while True:
        if step := [dice.choice(family) for family, chance in chances if dice.random() < chance]:
            return step
