"""Message templates of the diagnostics about closed-loop runs."""

MESSAGES = {
    "controller_tripped": "the controller tripped at {time:g} s with cause {cause!r}: its command is then zero",
    "loop_diverges": "the loop diverges: its vibration grows to the end of the run, and the disturbance does not",
    "compiled_range_exceeded": "the {role} leaves the range that it was compiled for at {time:g} s",
    "training_range_exceeded": (
        "{channel!r} leaves the range that the plant was trained on: its amplitude is {ratio:.3g} times as large"
    ),
}
