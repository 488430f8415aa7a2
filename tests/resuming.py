"""The resume checker. `make(workers)` builds the pipeline anew, and returns an iterator of `EPOCHS` epochs."""

import json

from support import debug_mode, exact

EPOCHS = 2


def trace(iterator, epochs, states=None):
    """Rows, with None at each epoch's end. `states` gets the state before each of them."""
    events = []
    while events.count(None) < epochs:
        if states is not None:
            states.append(json.loads(json.dumps(iterator.state_dict())))
        row = next(iterator, None)
        events.append(row and exact(row))
    return events


def check_resume(make, *, every_step):
    """Save at every step of one run. Each state must give the rest of that run, in a pipeline made anew."""
    states = []
    with make(2) as iterator:
        events = trace(iterator, EPOCHS, states)

    def check(step, workers):
        with make(workers) as iterator:
            iterator.load_state_dict(states[step])
            again = []
            assert trace(iterator, events[step:].count(None), again) == events[step:], (step, states[step])
        return again

    with debug_mode():
        for step in range(0, len(events), 1 if every_step else len(events) // 12 + 1):
            check(step, (None, 1)[step % 2])  # with one worker, a chain of steps is divided in another way
    for workers, step in [(1, len(events) // 3), (3, len(events) * 2 // 3)]:
        later = check(step, workers)
        states[step + len(later) // 2] = later[len(later) // 2]  # a state saved by a run that was itself resumed
        check(step + len(later) // 2, 2)
