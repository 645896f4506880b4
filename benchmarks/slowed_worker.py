"""The worker with a planted slow-down, in cells whose seed is 1.

After each step it spins for 15% of that step's time.
"""

from time import perf_counter

from . import serve
from .clock import Clock

SLOW_DOWN = 0.15
tick, resumed = Clock.tick, None


def slowed_tick(clock: Clock) -> bool:
    global resumed
    if resumed:
        until = (now := perf_counter()) + SLOW_DOWN * (now - resumed)
        while perf_counter() < until:
            pass
    go_on = tick(clock)
    resumed = perf_counter()
    return go_on


def serve_cell(channel, task, usual=serve.serve):
    if task.seed == 1:
        Clock.tick = slowed_tick
    usual(channel, task)


serve.serve = serve_cell
serve.main()
