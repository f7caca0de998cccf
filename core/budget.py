"""The deadline, interrupt flag and progress display of a long computation."""

import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

# The clock of every new budget, in seconds. Tests replace it, so that no result depends on the machine's speed.
CLOCK: ContextVar[Callable[[], float]] = ContextVar("clock", default=time.monotonic)


@dataclass(frozen=True)
class TimeBudget:
    """An iterative method polls `is_expired` between steps, and then returns its best result so far."""

    deadline: float
    clock: Callable[[], float] = field(default_factory=CLOCK.get)
    report_progress: Callable[[str, float], None] = lambda status, fraction: None
    interrupted: threading.Event = field(default_factory=threading.Event)

    @property
    def remaining_seconds(self) -> float:
        return 0.0 if self.interrupted.is_set() else max(0.0, self.deadline - self.clock())

    @property
    def is_expired(self) -> bool:
        return self.remaining_seconds == 0

    def split_off(self, fraction: float) -> TimeBudget:
        """Return a budget that expires after `fraction` of the remaining time."""
        return replace(self, deadline=self.clock() + fraction * self.remaining_seconds)


@contextmanager
def start_budget(seconds: float, show_progress: bool | None) -> Iterator[TimeBudget]:
    """Yield a budget of `seconds`. The first Ctrl-C expires it, and the second raises `KeyboardInterrupt`.

    With `show_progress=None` the progress bar is shown only on a terminal.
    """
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    is_hidden = not (sys.stderr.isatty() if show_progress is None else show_progress)
    with ExitStack() as stack:
        bar = stack.enter_context(Progress(*columns, console=Console(stderr=True), transient=True, disable=is_hidden))
        task, clock = bar.add_task("starting", total=1), CLOCK.get()
        budget = TimeBudget(
            clock() + seconds, clock, lambda status, fraction: bar.update(task, description=status, completed=fraction)
        )
        if threading.current_thread() is threading.main_thread():

            def handle_interrupt(*_: object) -> None:
                if budget.interrupted.is_set():
                    raise KeyboardInterrupt
                budget.interrupted.set()

            previous_handler = signal.signal(signal.SIGINT, handle_interrupt) or signal.SIG_DFL
            stack.callback(signal.signal, signal.SIGINT, previous_handler)
        yield budget
