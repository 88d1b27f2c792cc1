"""What a handler returns may be work that has not run, whose message must not be acked."""

import inspect


async def finish(outcome: object) -> None:
    """Awaits a handler's result, and then its result in turn, as after `return send(job)`.

    A plain function has done its work by now, and must not be made to repeat it.
    """
    while inspect.isawaitable(outcome):
        result = await outcome
        # Some clients and records give themselves when they are awaited.
        if result is outcome:
            return
        outcome = result
    _refuse_unrun(outcome)


def _refuse_unrun(outcome: object) -> None:
    if inspect.isgenerator(outcome) or inspect.isasyncgen(outcome):
        raise TypeError("the handler returned a generator, whose work has not run")
    if not isinstance(outcome, list | tuple | set | dict):
        return
    unrun = [
        item
        for item in (outcome.values() if isinstance(outcome, dict) else outcome)
        if inspect.iscoroutine(item) and inspect.getcoroutinestate(item) == inspect.CORO_CREATED
    ]
    for coroutine in unrun:
        coroutine.close()
    if unrun:
        raise TypeError("the handler returned coroutines that it never awaited")
