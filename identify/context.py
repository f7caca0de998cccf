"""What a model family receives beside its dataset, and what it returns."""

import threading
from collections.abc import Callable
from copy import replace
from dataclasses import dataclass, field

from vibroc.codegen.ir.program import Program
from vibroc.codegen.model.fit_info import FitInfo
from vibroc.core.budget import TimeBudget
from vibroc.core.diagnostics.diagnostic import Diagnostic


@dataclass(frozen=True)
class FitContext:
    """`check_cost` returns why a program does not fit the user's board, or None if it does."""

    budget: TimeBudget
    seed: int = 0
    check_cost: Callable[[Program], str | None] = lambda program: None
    truncated: threading.Event = field(default_factory=threading.Event)

    def should_stop(self) -> bool:
        """Return whether the budget has expired, and set `truncated` if so. Call it only where work remains."""
        if is_expired := self.budget.is_expired:
            self.truncated.set()
        return is_expired

    def split_off(self, fraction: float) -> FitContext:
        """Return this context with `fraction` of the remaining time."""
        return replace(self, budget=self.budget.split_off(fraction))


@dataclass(frozen=True, eq=False)
class FitResult:
    """`fit` adds the settings, the scores and the diagnostics of the data to `info`."""

    program: Program
    kind: str
    info: FitInfo = field(default_factory=FitInfo)

    def add_diagnostics(self, *diagnostics: Diagnostic) -> FitResult:
        """Return this result with `diagnostics` before its own."""
        return replace(self, info=replace(self.info, diagnostics=(*diagnostics, *self.info.diagnostics)))

    def mark_truncation(self, budget: TimeBudget) -> FitResult:
        """Return this result with the diagnostic "training_truncated" if `budget` has expired."""
        return self.add_diagnostics(Diagnostic("training_truncated")) if budget.is_expired else self
