"""Message templates of the diagnostics about recordings and linear fits."""

MESSAGES = {
    "text": "{text}",
    "channel_clipped": "{channel!r} looks clipped: {fraction:.1%} of its samples are at {level:.6g}",
    "channel_stuck": "{channel!r} is constant from sample {start} to {stop}, while the input varies",
    "low_coherence": (
        "the coherence of {channel!r} with the input is only {coherence:.2f}: "
        "it is noisy, strongly nonlinear, or driven by something else"
    ),
    "narrowband_excitation": (
        "the excitation is poor: it holds only a few frequencies, so the model says nothing about the others"
    ),
    "correlated_inputs": "the excitation is poor: the inputs are correlated, so their effects cannot be separated",
    "test_repeats_training": (
        "the test repeats a training excitation, so its score cannot show that the model generalises"
    ),
    "periodic_test": (
        "the excitation repeats every {period} samples, so the validation and test scores cannot show that the model "
        "generalises: score it on another excitation"
    ),
    "periodic_validation": (
        "the excitation repeats every {period} samples, so the validation score cannot show that the model generalises"
    ),
    "subsampled_scores": "this window model is costly, so its scores are of one sample in {stride:.1f}",
    "search_truncated": (
        "the time budget or Ctrl-C ended the search for modes at {order} poles, so some may be missing: raise seconds"
    ),
    "order_limit": "the search for modes reached its limit of {order} poles, so some may be missing: narrow the band",
    "closed_loop_scores": (
        "the recording was made under feedback and a disturbance, so the scores are of the response to its excitation, "
        "and a weak mode may be missing"
    ),
    "fitted_to_frf": "an FRF holds no signal level, so the model is calibrated on noise of RMS value 1",
    "explained_response": "it leaves {fraction:.2%} of the response's power unexplained, apart from disturbances",
    "unexplained_response": (
        "it leaves {fraction:.0%} of the response's power unexplained, apart from disturbances: "
        "the structure is nonlinear, changed between recordings, or is driven by something else"
    ),
    "uncertain_response": (
        "the data determine its frequency response only to {uncertainty:.0%}: excite it harder or for longer"
    ),
    "dominant_disturbance": "{fraction:.0%} of the output's power is not a response to the input",
    "unexcited_peak": "the model's highest peak, {ratio:.2g} times any measured, lies where the input had no power",
}
