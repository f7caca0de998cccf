"""A trained and compiled network."""

from functools import cached_property

import libraries
import networks
import numpy as np
import torch

import vibroc


class Case:
    """`u` is input that the network was neither trained nor calibrated on."""

    def __init__(self, shape, work_directory):
        self.shape, self.directory = shape, work_directory / shape.key
        self.net = networks.train_network(shape, work_directory)
        self.directory.mkdir(exist_ok=True)
        self.model, self.calibration = networks.convert_network(shape, self.net)
        self.compiled = vibroc.compile(self.model, self.calibration, name="timed")
        self.u = np.ascontiguousarray(networks.generate_input(shape)[networks.TRAINING_SAMPLES :])
        self.warmup_samples = (shape.window or 1) - 1
        self.max_samples = len(self.u) - self.warmup_samples

    @cached_property
    def expected(self):
        """torch's output, from the first full window on."""
        samples = int(np.clip(1e9 / self.model.program.multiply_adds, 500, self.max_samples))
        u = torch.tensor(self.u[: self.warmup_samples + samples, None])
        with torch.inference_mode():
            return networks.predict_outputs(self.shape, self.net, u)[:, 0].numpy()

    def compute_snr_db(self, y):
        return 10 * np.log10(self.expected.var() / np.mean((y - self.expected) ** 2))

    def build_vibroc(self, flags, compiled=None):
        """Return a function that runs n steps of the exported C. It is first checked against the interpreter."""
        compiled, u = compiled or self.compiled, self.u.astype(np.float64)
        run = libraries.build_vibroc(compiled, self.directory, flags).run
        assert np.array_equal(libraries.call_kernel(run, u, 40), compiled.reference(u[:40])[:, 0])
        return lambda n: libraries.call_kernel(run, u, n)

    def wrap_peer(self, run):
        """Return a function that runs n steps of a peer's `run`. It is first checked against torch."""
        np.testing.assert_allclose(libraries.call_kernel(run, self.u, 40), self.expected[:40], atol=1e-3)
        return lambda n: libraries.call_kernel(run, self.u, n)
