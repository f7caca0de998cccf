"""Admitted feedback networks on one base model, alone and averaged."""

from collections import deque
from copy import replace
from functools import partial
from operator import itemgetter

import numpy as np

from vibroc.codegen.ir.program import Program
from vibroc.core.signals import Array
from vibroc.identify.context import FitContext
from vibroc.identify.dataset import Dataset, compute_mean_square
from vibroc.identify.families.admission import MAX_PROBE_LENGTH, AdmissionTest
from vibroc.identify.families.nlss.training import Architecture, Member, Trainer
from vibroc.identify.families.training_data import simulate_scaled
from vibroc.identify.selection import Candidate, is_clearly_lower, select_candidate

CUBE_HEADROOMS = (2.0, 1.5, 1.2)  # more extrapolates further, but may allow a large limit cycle
OUTLIER_INPUT_GAIN = 1.5
MAX_OUTLIER_RATIO = 2.0  # of a member's distance from the median output, to the median of those distances


class EnsembleSearch:
    """`ensembles` maps each candidate so far to its members, of which there are at most `max_size`."""

    def __init__(self, dataset: Dataset, trainer: Trainer, admission: AdmissionTest, max_size: int) -> None:
        self._dataset, self._trainer, self._admission, self._max_size = dataset, trainer, admission, max_size
        self._errors: dict[Member, Array] = {}
        self._programs: dict[Member, Program] = {}
        self._first_members: dict[Architecture, tuple[float, Member]] = {}  # each with its error
        self.ensembles: dict[Candidate, list[Member]] = {}
        # Where the excitation repeats, the held-out samples are parts of it that training has never seen.
        self.is_periodic = any(run.period for run in dataset.runs)

    def _compute_error(self, members: list[Member]) -> float:
        return compute_mean_square([np.mean([self._errors[member] for member in members], axis=0)])

    def _select_ensemble(self) -> list[Member]:
        """Add members greedily, for as long as the error of their mean falls."""
        ensemble: list[Member] = []
        while len(ensemble) < min(self._max_size, len(self._errors)):
            extended = min(([*ensemble, m] for m in self._errors if m not in ensemble), key=self._compute_error)
            if ensemble and self._compute_error(extended) > 0.995 * self._compute_error(ensemble):
                break
            ensemble = extended
        return ensemble

    def _add_candidate(self, name: str, members: list[Member], program: Program) -> Candidate:
        retrain = partial(self._retrain_ensemble, members)
        candidate = Candidate("nlss", name, program, self._compute_error(members), retrain)
        self.ensembles[candidate] = members
        return candidate

    def add_member(self, architecture: Architecture, seed: list[int], context: FitContext) -> float:
        """Train one more network, and return its error. That is infinite if no checkpoint of it is admitted."""
        if not (member := self._find_admitted_checkpoint(self._trainer.train_member(architecture, seed, context))):
            return np.inf
        self._errors[member] = self._dataset.compute_held_out_errors(self._programs[member])
        candidate = self._add_candidate(f"{architecture.name} nlss", [member], self._programs[member])
        self._first_members.setdefault(architecture, (candidate.error, member))
        if (ensemble := self._select_ensemble()) not in self.ensembles.values():
            self._add_candidate(f"mean of {len(ensemble)} nlss", ensemble, self._trainer.build_program(ensemble))
        return candidate.error

    def select_architecture(self) -> Architecture:
        """Return the architecture of the cheapest network that is as accurate as any."""
        singles = sorted((c for c, members in self.ensembles.items() if len(members) == 1), key=lambda c: -c.error)
        return self.ensembles[select_candidate(singles)][0].architecture

    def discard_other_architectures(self, architecture: Architecture) -> None:
        self._errors = {
            member: errors for member, errors in self._errors.items() if member.architecture == architecture
        }
        self.ensembles = {c: members for c, members in self.ensembles.items() if set(members) <= self._errors.keys()}

    def _find_admitted_checkpoint(self, checkpoints: list[Member]) -> Member | None:
        """Return an admitted one of `checkpoints`, of which the first is preferred. A failure skips several."""
        while checkpoints:
            if member := self._find_admitted_variant(checkpoints[0]):
                return member
            checkpoints = checkpoints[1 + len(checkpoints) // 3 :]
        return None

    def _find_admitted_variant(self, member: Member) -> Member | None:
        """Return `member` with the largest headroom that passes the admission test, or None."""
        has_cubes = any(layer.cube_count for layer in member.architecture.layers)
        for headroom in CUBE_HEADROOMS if has_cubes else CUBE_HEADROOMS[:1]:
            variant = replace(member, headroom=headroom)
            self._programs[variant] = self._trainer.build_program([variant])
            if not self._admission.find_violation(self._programs[variant]):
                return variant
        return None

    def _add_equivalent_members(self, members: list[Member], best: Member, context: FitContext) -> list[Member]:
        """Add the networks of the architecture of `best` that leave the ensemble's error as low.

        Networks that agree on the data still differ at higher amplitudes, where their mean depends less on the seed.
        """
        error = self._compute_error(members)
        for member in sorted(self._errors, key=lambda member: self._compute_error([member])):
            extended = [*members, member]
            if (
                member not in members
                and member.architecture == best.architecture
                and len(extended) <= self._max_size
                and not is_clearly_lower(error, self._compute_error(extended))
                and not context.check_cost(self._trainer.build_program(extended))
            ):
                members = extended
        return members

    def _keep_largest_headroom(self, members: list[Member]) -> list[Member]:
        """Return the members whose cubes saturate last, unless the others clearly lower the error of the mean."""
        headroom = max(member.headroom for member in members)
        kept = [member for member in members if member.headroom == headroom]
        if len(kept) == len(members):
            return members
        self._errors |= {member: self._dataset.compute_held_out_errors(self._programs[member]) for member in members}
        return members if is_clearly_lower(self._compute_error(members), self._compute_error(kept)) else kept

    def _remove_outliers(self, members: list[Member]) -> list[Member]:
        """Return the members that stay near the median output on an amplified input. One outlier ruins a mean."""
        if len(members) < 3:
            return members
        u = OUTLIER_INPUT_GAIN * max((run.u[:MAX_PROBE_LENGTH] for run in self._dataset.runs), key=np.std)
        outputs = np.array([simulate_scaled(self._dataset, self._programs[member], u) for member in members])
        distances = np.sqrt(np.mean((outputs - np.median(outputs, axis=0)) ** 2, axis=(1, 2)))
        return [m for m, distance in zip(members, distances) if distance <= MAX_OUTLIER_RATIO * np.median(distances)]

    def _retrain_ensemble(self, members: list[Member], context: FitContext) -> Program:
        """Return the ensemble trained on all samples."""
        trainer, best = self._trainer, min(members, key=lambda member: self._compute_error([member]))
        refined = [
            self._find_admitted_checkpoint(trainer.refine_member(member, context)) or member
            for member in self._add_equivalent_members(members, best, context)
        ]
        if not self.is_periodic or len(members) == 1:
            return trainer.build_program(self._remove_outliers(self._keep_largest_headroom(refined)))
        # Overfitting differs from seed to seed and cancels in the mean, so new members can train for longer.
        round_count = 2 * max(member.round_count for member in members)
        new_members: list[Member] = []
        others = [member for _, member in sorted(self._first_members.values(), key=itemgetter(0))]
        templates = deque([best, *(member for member in others if member.architecture != best.architecture)])
        for index in range(self._max_size):
            if context.should_stop() or context.check_cost(trainer.build_program([*new_members, templates[0]])):
                break
            checkpoints = trainer.retrain_member(templates[0], round_count, [context.seed, index, 1], context)
            # A member with under half of its rounds is worse than the refined ones.
            if not context.should_stop() and (
                member := self._find_admitted_checkpoint(checkpoints[: round_count // 2 + 1])
            ):
                new_members.append(member)
            else:
                templates.rotate(-1)  # an architecture that fails admission from one seed is likely to from the next
        return trainer.build_program(new_members + refined[: max(len(refined) - len(new_members), 0)])
