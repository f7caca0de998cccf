"""Message templates of the diagnostics about controller design."""

MESSAGES = {
    "loop_unstable": "the loop is unstable",
    "high_sensitivity": "the peak sensitivity is {value:.2f}, above {limit:.3g}",
    "unstable_with_shifts": "the loop is unstable with its modes off by up to frequency_error = {error:.1%}",
    "unstable_on_ramp": "the loop is unstable at a lower gain, so it cannot be ramped up",
    "unstable_within_error_bound": (
        "the fit's error bound allows a resonance that makes the loop unstable (its loop gain is {value:.2g}): "
        "record with a wider excitation band, or lower the controller's gain outside it"
    ),
    "unstable_on_measured_frf": "the loop is unstable on the measured FRF, by the Nyquist criterion",
    "high_measured_sensitivity": "the peak sensitivity on the measured FRF is {value:.2f}, above {limit:.3g}",
    "high_shifted_sensitivity": (
        "the peak sensitivity is {value:.2f} with the modes off by up to {error:.1%}, above {limit:.3g}"
    ),
    "high_dc_gain": (
        "the controller's DC gain of {value:.3g} exceeds its gain at every mode, so a sensor offset loads the actuator"
    ),
    "tuning_truncated": "tuning was stopped by its time budget or an interrupt, so a stronger design may exist",
    "weak_design": "the main peak falls by only {reduction_db:.1f} dB. Damping is limited by {limitation}",
    "main_peak_not_lowered": "the main peak is not lowered. Damping is limited by {limitation}",
    "limited_by_sensitivity": "max_sensitivity, most near {frequency_hz:.3g} Hz",
    "limited_by_shifts": "frequency_error, most near {frequency_hz:.3g} Hz",
    "limited_by_unknown_delay": "the unknown loop delay, most near {frequency_hz:.3g} Hz: give delay",
    "limited_by_spillover": "the rise of a peak near {frequency_hz:.3g} Hz",
    "limited_by_measured_frf": "the measured FRF, which differs from the model near {frequency_hz:.3g} Hz",
    "limited_by_error_bound": (
        "the fit's error bound, most near {frequency_hz:.3g} Hz: a recording with more excitation there allows more"
    ),
    "limited_by_truncation": (
        "the allowance for modes that the model may lack, most near {frequency_hz:.3g} Hz: include the modes there"
    ),
    "gain_backed_off": "the gain was lowered to meet the robustness limits, which cost {loss_db:.1f} dB of damping",
}
