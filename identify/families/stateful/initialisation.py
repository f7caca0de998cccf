"""Initial weights with which a network behaves as the linear fit, or as a block model, does."""

import numpy as np
import torch

from vibroc.core.signals import Array
from vibroc.identify.dataset import Dataset
from vibroc.identify.families.excitation import get_input_spectrum
from vibroc.identify.families.modal.fit import LinearFit
from vibroc.identify.families.nlss.training import MAX_AMBIGUOUS_DELAY
from vibroc.identify.families.stateful.network import ResonatorNetwork
from vibroc.identify.families.stateful.subnetworks import Subnetwork


def create_linear_network(dataset: Dataset, linear: LinearFit, lag_rates: Array | None = None) -> ResonatorNetwork:
    """Return `linear` with states of unit size. `lag_rates` are the decay rates of further, unused real poles."""
    form, (output_count, channel_count) = linear.form, linear.d.shape
    lag_poles = np.zeros(0) if lag_rates is None else np.exp(-lag_rates)
    poles = np.r_[form.poles, lag_poles]
    # A short delay may only fit the phase in the excited band, so a feedback network also gets the present input.
    is_ambiguous = lag_rates is not None and 0 < linear.delay <= MAX_AMBIGUOUS_DELAY
    network = ResonatorNetwork(
        poles, [linear.delay, 0] if is_ambiguous else [linear.delay], channel_count, output_count
    )
    b = np.vstack([form.b, torch.randn(len(lag_poles), channel_count).numpy()])
    # A state that the recorded input hardly excites is scaled for white noise, or its gain would be huge.
    densities = np.maximum(get_input_spectrum(dataset).get_density(np.abs(np.angle(poles))), 1)
    variances = densities / (1 - np.abs(poles) ** 2) / (1 + (poles.imag != 0))
    sizes = np.maximum(np.linalg.norm(b, axis=1) * np.sqrt(variances), 1e-12)
    c, split_complex = np.pad(form.c, [(0, 0), (0, len(lag_poles))]) * sizes, network.resonators.split_complex
    d = np.pad(linear.d, [(0, 0), (0, network.input_count - channel_count)])
    with torch.no_grad():
        drive = torch.from_numpy(split_complex(b / sizes[:, None]))
        network.drive[:, :channel_count] = drive / network.resonators.losses.sqrt()
        network.read_out[:] = torch.from_numpy(np.c_[split_complex(c.conj().T).T, d, linear.offset])
    return network


@torch.no_grad()
def attach_feedback(network: ResonatorNetwork, feedback: Subnetwork) -> None:
    """A nonlinear spring usually acts near a sensor, so the first inputs of `feedback` start as the outputs."""
    column_count = network.read_out.shape[1] - 1
    projection = torch.randn(feedback.input_count, column_count, dtype=torch.float64) * 0.5 / column_count**0.5
    projection[: network.output_count] = network.read_out[:, :-1]
    torch.nn.init.normal_(feedback.read_out.weight, std=feedback.read_out.in_features**-0.5)
    network.attach_feedback(feedback, projection)


@torch.no_grad()
def spread_units(subnetwork: Subnetwork, samples: Array) -> None:
    """Scale `subnetwork` to the range of `samples`, and space its first units over that range, channel by channel."""
    low, high = samples.min(axis=0), samples.max(axis=0)
    scale = np.maximum(high - low, 1e-6) / 4
    subnetwork.scale[:] = torch.from_numpy(scale)
    weights, biases = subnetwork.get_unit_weights()[0]
    weights *= 0.05  # what remains makes the result depend on the seed
    for channel in range(min(len(scale), len(biases))):
        units = slice(channel, None, len(scale))
        count = len(biases[units])
        centres = np.linspace(low[channel], high[channel], count + 2)[1:-1] / scale[channel]
        weights[units, channel] += (count + 1) / 6
        biases[units] = -weights[units, channel] * torch.from_numpy(centres)
