"""Message templates of the diagnostics about model selection and nonlinear training."""

MESSAGES = {
    "exceeds_board": "too costly for the board: {candidates}",
    "selected_lowest_error": (
        "chose {selected}: it has the lowest error. Free-run RMS errors on held-out samples: {errors}"
    ),
    "selected_cheapest": (
        "chose {selected}: it is the cheapest within {tolerance:.0%} of the lowest error. "
        "Free-run RMS errors on held-out samples: {errors}"
    ),
    "selected_cubic": "chose cubic: the linear fit leaves {linear_error:.0%} of the signal",
    "two_level_input": (
        "the input switches between two levels, so the only nonlinearity that was tried is a static one of the output. "
        "To identify others, excite with noise or a multisine"
    ),
    "linear_fallback": "no {kind} passed the admission test, so this is the modal fit",
    "segment_error": (
        "the model follows segments of {length} samples to {error:.2g} of the signal. "
        "If the response is chaotic, no free run can follow it for long: see vibroc.horizon"
    ),
    "training_truncated": (
        "the time budget or Ctrl-C stopped the training before it converged: a larger `seconds` may give a better model"
    ),
    "not_admitted": "rejected by the admission test: {candidates}",
}
