"""What `design_excitation` records with a generator. The field names are part of the model file format."""

from typing import Any

import msgspec


class ExcitationInfo(msgspec.Struct, frozen=True, eq=False, tag="excitation"):
    """Times are in seconds.

    Attributes
    ----------
    crest_factor
        The peak over the RMS, in the worst channel.
    ramp_time
        Of the amplitude, from zero to full or back.
    duration
        How long to record.
    peak_response
        Each output's largest deviation in steady state, as a model predicts it. It is empty without a model.
    """

    waveform: str
    band_hz: tuple[float, float]
    period: float
    crest_factor: float
    ramp_time: float
    duration: float
    peak_response: tuple[float, ...] = ()

    def as_dict(self) -> dict[str, Any]:
        """Return the contents of `Model.info`."""
        return msgspec.structs.asdict(self) | {"notes": [str(self)]}

    def __str__(self) -> str:
        return (
            f"{self.waveform} from {self.band_hz[0]:g} to {self.band_hz[1]:g} Hz, with a period of {self.period:.4g} s "
            f"and a crest factor of {self.crest_factor:.2f}: record for {self.duration:.4g} s"
        )
