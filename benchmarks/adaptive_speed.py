"""The step of each adaptive controller against the same algorithm in plain float C, and `closed_loop` against adafilt.

python benchmarks/adaptive_speed.py BUILD_DIRECTORY

The peer needs `pip install adafilt`. Each time is the least CPU time of several runs.
"""

import sys
import time
import timeit
import warnings
from functools import partial
from pathlib import Path

import control
import numpy as np

import vibroc
from vibroc.core.lti import connect_series
from vibroc.core.modal_form import to_modal_form
from vibroc.sim.adaptive import feedforward_program, filters, tone_schedule, tone_search, wiener
from vibroc.sim.adaptive.tone_trackers import to_position

sys.path += [str(Path(__file__).parent / "speed"), str(Path(__file__).parents[1] / "tests")]
from feedforward_reference import build_structure_plant
from libraries import build_library, build_vibroc, call_kernel
from random_structures import generate_structure

SAMPLE_COUNT, PEER_SAMPLE_COUNT = 20_000, 2000
ROUND_COUNT = 30  # in each of which every program runs once
FLOAT_FLAGS = ("-O2", "-O3 -march=native -ffast-math")


def format_header(constants, arrays, systems):
    lines = [f"#define {name} {x if isinstance(x, int) else f'{x:.9e}f'}" for name, x in constants.items()]
    definitions = []
    for name, system in systems.items():
        a, b, c, d = filters.reduce_order(system)
        form = to_modal_form(a, b, c, cluster_tolerance=0.0)
        assert form.block is None
        arrays[f"{name}_modes"] = np.c_[form.poles, form.b[:, 0] * form.c[0]].astype(complex).view(float)
        definitions.append(f"static const filter {name} = {{{len(form.poles)}, {d.item():.9e}f, {name}_modes}};")
    for name, values in arrays.items():
        lines.append(f"static const float {name}[] = {{{''.join(f'{x:.9e}f, ' for x in np.ravel(values))}0}};")
    return "\n".join(lines + definitions)


def format_tone_header(law, tone_count):
    schedule, (edges, poles, weights) = law.schedule, tone_search.design_filter_bank(law.schedule)
    angles, spacing = schedule.angles, np.log(edges[1] / edges[0])
    names = [
        "CAPTURE_RATIO",
        "NEIGHBOUR_DISTANCE",
        "NEIGHBOUR_RATE",
        "MIN_NEIGHBOUR_AMPLITUDE",
        "MIN_BANDWIDTH_FACTOR",
        "DUPLICATE_DISTANCE",
    ]
    constants = {name: getattr(tone_search, name) for name in names} | {
        "INPUT_COUNT": 1,
        "TONE_COUNT": tone_count,
        "EDGE_COUNT": len(edges),
        "SEGMENT_COUNT": len(angles) - 1,
        "CENTRE": -float(to_position(schedule, 0.0)),
        "NEAR_DISTANCE": tone_search.NEAR_BINS * spacing,
        "TIMER_RATE": 1 / tone_search.compute_search_period(edges),
    }
    frequency_gains = tone_schedule.FREQUENCY_GAIN_RATIO * schedule.bandwidths * 2 / np.ptp(angles)
    columns = (
        np.cos(angles),
        np.sin(angles),
        frequency_gains,
        2 * schedule.bandwidths,
        *schedule.inverse_parts[..., 0, 0],
    )
    arrays = {
        "schedule": np.column_stack(columns),
        "bank_poles": poles.view(float),
        "bin_weights": weights,
        "bin_positions": to_position(schedule, (edges[1:] + edges[:-1]) / 2),
    }
    systems = {"bandpass": law.filters.bandpass, "equaliser": law.filters.equaliser}
    return format_header(constants, arrays, systems | {"model": filters.advance_system(law.filters.model)})


def format_feedforward_header(designed):
    law, defaults = designed.adaptive_info.law, {x.name: x.default for x in designed.program.parameters}
    size, poles, model = law.coefficients.size, law.tail_poles, filters.select_outputs(law.model, slice(1))
    constants = {
        "INPUT_COUNT": 2,
        "TAP_COUNT": law.tap_count,
        "TAIL_COUNT": len(poles),
        "PRECONDITIONED_COUNT": 0 if law.preconditioner is None else len(law.preconditioner),
        "STEP_SIZE": defaults["step_size"],
        "LEAK": defaults["step_size"] * defaults["leakage"] / size,
        "ERROR_POWER_WEIGHT": feedforward_program.ERROR_POWER_WEIGHT * size,
        "OFFSET_RATE": feedforward_program.OFFSET_RATE,
    }
    arrays = {
        "initial_weights": law.coefficients,
        "preconditioner": [] if law.preconditioner is None else law.preconditioner,
        "tail": np.c_[poles.real, poles.imag, wiener.compute_tail_gains(poles)],
    }
    systems = {"model": filters.advance_system(model), "whitener": law.whitener, "equaliser": law.equaliser}
    paths = {"error_path": model, "effort_path": law.effort_filter}
    return format_header(
        constants, arrays, systems | {name: connect_series(law.equaliser, x) for name, x in paths.items()}
    )


def measure_nanoseconds(function, repeat_count):
    return 1e9 * min(timeit.repeat(function, timer=time.process_time, number=1, repeat=repeat_count)) / SAMPLE_COUNT


def compare_steps(title, directory, plant, controller, disturbance, header):
    """The compiled controller replays its own closed loop, whose limit is 1."""
    response = vibroc.closed_loop(plant, controller, disturbance)
    (error, command), references = np.asarray(response.outputs), np.asarray(response.inputs)[1:]
    measurements = np.column_stack([error, *references])
    open_loop = np.column_stack([plant.simulate(response.inputs.T), *references])
    scaled = (open_loop / controller.model.adaptive_info.measurement_scale).astype(np.float32)
    files = {"float.c": Path(__file__).with_name("adaptive_float.c").read_text(), "tables.h": header}
    runs = [
        partial(call_kernel, build_vibroc(controller, directory, "-O2 -march=native").run, measurements, SAMPLE_COUNT)
    ]
    runs += [
        partial(call_kernel, build_library(directory, files, "gcc", x).run, scaled, SAMPLE_COUNT) for x in FLOAT_FLAGS
    ]
    own_ns, *float_times = np.min([[measure_nanoseconds(run, 1) for run in runs] for _ in range(ROUND_COUNT)], axis=0)
    print(f"{title}: {own_ns:.0f} ns a step with its supervisor")
    for flags, run, ns in zip(FLOAT_FLAGS, runs[1:], float_times):
        difference = (run() - command)[SAMPLE_COUNT // 2 :].std() / command.std()
        print(f"  float C, {flags}: {ns:.0f} ns, {ns / own_ns:.2f} times; commands differ by {difference:.1e}")


def compare_with_adafilt(plant, controller, disturbance):
    """adafilt's filtered-x LMS has as many taps, and FIR models of 1,024 samples for the paths."""
    import adafilt

    secondary = plant.simulate(np.eye(1024, 2, -1) * [1, 0])[:, 0]
    primary_response = plant.simulate(np.c_[0 * disturbance, disturbance])[:, 0]

    def run_peer():
        peer = adafilt.LMSFilter(controller.model.adaptive_info.law.coefficients.size)
        peer(disturbance[:PEER_SAMPLE_COUNT], primary_response[:PEER_SAMPLE_COUNT], secondary, secondary)

    own_ns = measure_nanoseconds(lambda: vibroc.closed_loop(plant, controller, disturbance), 5)
    peer_ns = measure_nanoseconds(run_peer, 3) * SAMPLE_COUNT / PEER_SAMPLE_COUNT
    print(f"  closed_loop: {own_ns:.0f} ns a sample; adafilt: {peer_ns:.0f} ns, {peer_ns / own_ns:.0f} times that")


def main(directory):
    directory.mkdir(exist_ok=True)
    noise = np.random.default_rng(0).normal(size=SAMPLE_COUNT)
    structure = generate_structure(1, input_count=1, output_count=1)
    plant = vibroc.convert(control.ss(*structure.matrices, structure.dt))
    tones = np.sin(2 * np.pi * structure.dt * np.outer(np.arange(SAMPLE_COUNT), [55, 70, 85])).sum(axis=1)
    designed = vibroc.cancel_tones(plant, (50, 95), 3, delay=1, limit=1.0, damper=None)
    controller, header = vibroc.compile(designed, name="timed"), format_tone_header(designed.adaptive_info.law, 3)
    compare_steps("Three tones", directory, plant, controller, 0.1 * tones + 1e-4 * noise, header)
    plant = vibroc.convert(build_structure_plant(generate_structure(1, input_count=2, output_count=1), 1, 4))
    for settings in ({}, {"frequency_error": 0}, {"tap_count": 257}):
        designed = vibroc.design_feedforward(plant, "disturbance0", 1, 1.0, **settings)
        controller, law = vibroc.compile(designed, name="timed"), designed.adaptive_info.law
        title = f"Feedforward of {law.tap_count} taps and {len(law.tail_poles)} resonators"
        compare_steps(title, directory, plant, controller, 0.01 * noise, format_feedforward_header(designed))
        if not settings:
            compare_with_adafilt(plant, controller, 0.01 * noise)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(Path(sys.argv[1]))
