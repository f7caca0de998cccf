"""Imports a network under each candidate layout of its input, and requires that all that fit give one model."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from vibroc.codegen.formats.validation import MAX_VALUE_SIZE
from vibroc.codegen.frontends.request import ImportRequest
from vibroc.codegen.frontends.tracing import equivalence
from vibroc.codegen.frontends.tracing.errors import LayoutError, ShortTraceError
from vibroc.codegen.frontends.tracing.output import TracedNetwork, build_traced_network
from vibroc.codegen.frontends.tracing.source import MAX_PLAUSIBLE_LAG, InputFormat, MemoryBound, NetworkSource
from vibroc.codegen.frontends.tracing.tracer import StreamingTracer
from vibroc.codegen.ir.program import Program
from vibroc.core.errors import DataWarning, ModelError

MIN_LENGTH = 37  # a prime, which no layer is likely to take for a number of channels
MAX_TRACE_LENGTH = MAX_VALUE_SIZE + 1024  # longer than any delay line
_CHECK_MARGIN = 1000  # samples that are checked beyond the bound on memory


@dataclass(frozen=True)
class _Candidate:
    """An input format that the framework accepts, with the shortest input that was found to run."""

    input_format: InputFormat
    min_length: int
    memory: MemoryBound

    @property
    def check_length(self) -> int:
        return self.min_length + min(self.memory.total_lag, MAX_PLAUSIBLE_LAG) + _CHECK_MARGIN


def _probe_format(source: NetworkSource, input_format: InputFormat) -> _Candidate:
    """Lengthen the input until the network runs: an unpadded convolution rejects one shorter than its kernel."""
    errors = []
    for length in [input_format.length] if input_format.length else [MIN_LENGTH * 4**power for power in range(6)]:
        x = input_format.arrange_samples(np.zeros((length, input_format.channel_count)))
        try:
            source.evaluate_network(x)
        except LayoutError as error:
            errors.append(error)
        else:
            return _Candidate(input_format, length, source.compute_memory_bound(x))
    raise errors[0]


def _trace_and_check(
    source: NetworkSource, request: ImportRequest, candidate: _Candidate, length: int, rerolls_loops: bool = True
) -> TracedNetwork:
    input_format, is_windowed = candidate.input_format, request.window is not None
    batch_size = input_format.batch_size or 1
    tracer = StreamingTracer(input_format.channel_count, length, batch_size, is_windowed, rerolls_loops)
    lengths = [candidate.min_length] * equivalence.SHORT_RUN_COUNT
    if input_format.length is None:
        lengths.append(max(candidate.check_length, length + _CHECK_MARGIN))
    y = source.trace_network(tracer, input_format.arrange_samples(tracer.input), input_format)
    try:
        network = build_traced_network(tracer, y, request)
        equivalence.check_network(source, input_format, network, lengths, is_windowed)
    except ModelError as error:
        if is_windowed and tracer.graph.has_rerolled_loop:  # the repeated operations were not a time-invariant loop
            return _trace_and_check(source, request, candidate, length, rerolls_loops=False)
        if isinstance(error, ShortTraceError) and 0 <= error.lag < length and tracer.errors:
            raise next(iter(tracer.errors.values())) from error
        raise
    return network


def _import_candidate(source: NetworkSource, request: ImportRequest, candidate: _Candidate) -> TracedNetwork:
    """Trace the network, and again on a longer input while the check finds memory that the trace did not reach."""
    fixed_length = candidate.input_format.length
    length = fixed_length or min(candidate.min_length + 8 + 2 * candidate.memory.operation_lag, MAX_TRACE_LENGTH)
    while True:
        try:
            return _trace_and_check(source, request, candidate, length)
        except ShortTraceError as error:
            if fixed_length or 0 <= error.lag < length:
                raise
            if max(length, error.lag) >= MAX_TRACE_LENGTH:
                raise ModelError(f"{error}, or its memory exceeds the limit of {MAX_VALUE_SIZE} samples") from error
            length = min(2 * max(length, error.lag), MAX_TRACE_LENGTH)


def _has_memory(network: TracedNetwork) -> bool:
    return bool(network.program.delays)


def _import_candidates(
    source: NetworkSource, request: ImportRequest, candidates: Sequence[_Candidate]
) -> tuple[dict[str, TracedNetwork], dict[InputFormat, ModelError]]:
    """Return the network for each layout that fits, with the channel count of the first, and the failures."""
    networks: dict[str, TracedNetwork] = {}
    errors: dict[InputFormat, ModelError] = {}
    for candidate in candidates:
        input_format = candidate.input_format
        channel_counts = {len(network.program.inputs) for network in networks.values()}
        if input_format.layout in networks or channel_counts - {input_format.channel_count}:
            continue
        try:
            if any(map(_has_memory, networks.values())) and not input_format.length:
                # Only a layout with memory of its own can compete, and a long trace under a wrong one is expensive.
                short_format = replace(input_format, length=candidate.min_length)
                if not _has_memory(_import_candidate(source, request, replace(candidate, input_format=short_format))):
                    continue
            networks[input_format.layout] = _import_candidate(source, request, candidate)
        except ModelError as error:
            errors[input_format] = error
    return networks, errors


def _discard_wrong_time_axes(
    networks: dict[str, TracedNetwork], refusals: dict[InputFormat, ModelError]
) -> dict[str, TracedNetwork]:
    """Prefer layouts with memory: a network has none if a batch or channel axis is interpreted as time."""
    if with_memory := {layout: network for layout, network in networks.items() if _has_memory(network)}:
        return with_memory
    for input_format, error in refusals.items():
        if input_format.layout not in networks and input_format.length != 1:
            raise ModelError(f"{error} (with layout={input_format.layout!r}; pass layout if it is another)") from error
    return networks


def _select_network(networks: dict[str, TracedNetwork], request: ImportRequest) -> Program:
    (layout, network), *others = networks.items()
    for other_layout, other in others:
        if not equivalence.is_same_function(network, other, request.window):
            raise ModelError(
                f"the input fits both layout={layout!r} and layout={other_layout!r}, which give different models: "
                "pass the layout that the network was trained with (b: batch, t: time, c: channel, f: flat window)"
            )
    if request.window and network.step_count > 1 and request.output_count is None:
        output_count = len(network.program.outputs)
        warnings.warn(
            f"the network gives {network.step_count} output steps for each window, and only the last is imported: "
            f"pass outputs={output_count} to confirm that, or outputs={network.step_count * output_count} for all",
            DataWarning,
            stacklevel=5,
        )
    return network.program


def import_network(source: NetworkSource, request: ImportRequest, groups: Iterable[Sequence[InputFormat]]) -> Program:
    """Return the checked program. The first group of formats in which any is not a `LayoutError` decides."""
    request.require_sample_time()
    errors: list[ModelError] = []
    for input_formats in groups:
        candidates = []
        for input_format in input_formats:
            try:
                candidates.append(_probe_format(source, input_format))
            except LayoutError as error:
                errors.append(error)
        # Under a wrong layout, padding along time multiplies the size of a tensor. Such a layout is tried last.
        candidates.sort(key=lambda candidate: candidate.memory.peak_tensor_size // (16 * candidate.min_length))
        networks, failures = _import_candidates(source, request, candidates)
        refusals = {key: error for key, error in failures.items() if not isinstance(error, LayoutError)}
        if networks:
            return _select_network(_discard_wrong_time_axes(networks, refusals), request)
        if refusals:
            raise refusals[min(refusals, key=lambda input_format: input_format.length == 1)]
        errors += failures.values()
    cause = errors[0] if errors else "none fits the declared shape"
    raise ModelError(f"cannot find the shape of the network's input; check window, inputs and layout: {cause}")
