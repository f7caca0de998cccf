"""The declarations and the library of csrc/host/loop.c."""

from functools import cache
from typing import Any

from vibroc import csrc
from vibroc.codegen.runtime.toolchain import FFI, load_library

FFI.cdef("""
    typedef struct { void *step, *output, *state; } block;
    typedef struct {
        block plant, controller;
        int input_count, output_count, command_count, measurement_count, rate_ratio, delay_samples, plant_feedthrough;
        double delay_fraction;
        int *control_indices, *measurement_indices;
        void *adc, *dac, *disturbance, *sensor_gains, *sensor_errors, *u, *measured, *results, *flags, *set_parameter;
        int parameter_count;
        void *parameter_indices, *parameter_values;
        int raised_flags[2];
    } loop;
    long long run_loop(loop *, long long, long long);
    double compute_range(double *, long long, int);
""")


@cache
def load_loop_library() -> Any:
    return load_library({"loop.c": csrc.read_source("host/loop.c")}, "loop.c", ["-O2", "-lm"])
