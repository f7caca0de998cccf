"""Message templates of the differences that `check_loop` finds between a running loop and its design."""

MESSAGES = {
    "mode_moved": "the mode at {model_hz:.4g} Hz moved by {change:+.1%}, to {hz:.4g} Hz",
    "delay_changed": "the loop's delay is {delay:.1f} samples, but it was designed for {design:g}",
    "sign_reversed": "the sign from {actuator!r} to {sensor!r} is reversed: the gain is {gain:.2f} times the model's",
    "plant_gain_changed": "the gain from {actuator!r} to {sensor!r} is {gain:z.2f} times the model's",
    "controller_gain_changed": "the controller drives {actuator!r} at {gain:.2f} times its designed gain",
    "controller_off": "the controller does not drive {actuator!r}: the loop is open",
    "plant_unexplained": "{fraction:.0%} of the response fits no simple change of the plant: fit this capture again",
    "controller_unexplained": (
        "{fraction:.0%} of the feedback does not follow this controller's linear law: "
        "it saturated, paused or tripped, or another design was running"
    ),
}
