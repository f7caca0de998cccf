"""Message templates of the diagnostics about adaptive controllers."""

MESSAGES = {
    "no_authority": "tones at {ranges} Hz are left out: the actuators have no authority there",
    "uncertain_phase": (
        "tones at {ranges} Hz are left out: the plant's phase is too uncertain there, by the fit's error bound, by "
        "frequency_error, or by a delay that was not given"
    ),
    "partial_cancellation": (
        "tones at {ranges} Hz are cancelled only in the plant's stronger directions: the others are weak or uncertain"
    ),
    "slow_tracking": (
        "tones at {ranges} Hz fall by less than 15 dB while they drift by 0.5% a second: only a narrow bandwidth is "
        "safe there"
    ),
    "unstable_at_tones_with_delay": (
        "the loop is unstable with a tone near {ranges} Hz and delay = {delay:g}: give the loop's delay"
    ),
    "unstable_at_tones": "the loop is unstable with a tone near {ranges} Hz",
    "unstable_at_tones_with_shifts": (
        "the loop is unstable with a tone near {ranges} Hz and the modes off by frequency_error = {error:.1%}"
    ),
    "adaptation_diverges": (
        "the adaptation diverges near {frequency_hz:.4g} Hz, where the plant's phase is over 90° from the design's: "
        "fit the plant again, or set step_size to 0"
    ),
    "adaptation_diverges_with_shifts": (
        "with the modes off by frequency_error = {error:.1%} the adaptation diverges near {frequency_hz:.4g} Hz: "
        "raise leakage, or damp that mode"
    ),
    "unstable_reference_path": (
        "the loop from the actuators through the references is unstable with the modes off by frequency_error = "
        "{error:.1%}: move the references away from the actuators"
    ),
    "reference_path_back_off": (
        "the filter's gain was lowered to keep the loop from the actuators through the references stable, which cost "
        "{loss_db:.1f} dB of attenuation"
    ),
    "unknown_delay_back_off": (
        "tolerating every delay from 0 to 1 sample costs {loss_db:.1f} dB of attenuation: give the loop's delay"
    ),
    "plant_error_back_off": (
        "tolerating all of the plants, with their modes off by frequency_error, costs {loss_db:.1f} dB of attenuation"
    ),
    "amplifies_with_shifts": (
        "with the modes off by frequency_error the filter amplifies by {gain_db:.1f} dB: design it again for this plant"
    ),
    "weak_feedforward": "feedforward attenuates by only {attenuation_db:.1f} dB. It is limited by {limitation}",
    "limited_by_causality": "causality: move the references further upstream, or shorten the delay",
    "limited_by_coherence": "coherence: the references do not measure all that moves the error sensors",
    "limited_by_authority": "the actuators, which cannot move the error sensors as the disturbance does",
    "limited_by_effort": "the command's limit, the fit's error bound, or the loop through the references",
}
