"""The worker with a planted slow-down: after each step it spins for 15% of that step's time."""

from time import perf_counter

from .clock import Clock
from .serve import main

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


Clock.tick = slowed_tick
main()
