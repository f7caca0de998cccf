"""`report`: the metrics of a model, its C and its loop, as one self-contained page."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from vibroc.codegen.model.model import Model
from vibroc.compiled import Compiled, compile
from vibroc.core.atomic_write import PathLike, write_atomically
from vibroc.core.errors import DataError, ModelError
from vibroc.core.metrics import compute_scores
from vibroc.core.recording import Recording
from vibroc.reporting import adaptive, sections, verdicts
from vibroc.reporting.sections import Section
from vibroc.reporting.verdicts import Verdict
from vibroc.sim.adaptive.results import AdaptiveAnalysis
from vibroc.sim.analysis import analyse
from vibroc.sim.commissioning.loop_check import check_loop

PHONE_WIDTH_INCHES = 4.2


def _encode_figure(figure: Figure, width_inches: float) -> str:
    """Return `figure` at this width as a data URL."""
    original_width, original_dpi, buffer = figure.get_figwidth(), figure.dpi, io.BytesIO()
    figure.set_figwidth(width_inches)
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis) if axis.get_scale() == "log"):
        axis.set(major_formatter="{x:g}", minor_formatter=LogFormatter())  # typesetting powers of ten is slow
    with matplotlib.rc_context({"svg.hashsalt": "vibroc"}):
        FigureCanvasSVG(figure).print_svg(buffer, metadata={"Date": None})  # savefig would draw it twice
    figure.set(figwidth=original_width, dpi=original_dpi)
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    title: str
    verdicts: tuple[Verdict, ...]
    sections: tuple[Section, ...]

    def html(self) -> str:
        template = Path(__file__).with_name("page.html.j2").read_text(encoding="utf-8")
        page = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(template)
        return page.render(report=self, encode_figure=_encode_figure, phone_width=PHONE_WIDTH_INCHES)

    def save(self, path: PathLike) -> Path:
        page = self.html()
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(page, encoding="utf-8")
        return Path(path)

    def plot(self) -> list[Figure]:
        """Return every figure of the page."""
        return [figure for section in self.sections for figure in section.figures.values()]

    def __repr__(self) -> str:
        return "\n".join([self.title, *(f"  {verdict}" for verdict in self.verdicts)])


def _ensure_compiled(source: Any, name: str, board: str | None) -> Compiled:
    return source if isinstance(source, Compiled) else compile(source, name=name, board=board)


def report(
    model: Model | Compiled | Sequence[Model | Compiled],
    recording: Recording | None = None,
    controller: Model | Compiled | None = None,
    *,
    board: str | None = None,
    clock_mhz: float | None = None,
    compare: Sequence[Model] = (),
    delay: float | None = None,
) -> Report:
    """Compile and check a plant model and its controller. Print the result for its verdicts, or `save` it as HTML.

    Parameters
    ----------
    model
        The plant, or a list of plants that one controller serves. The first is described, and the loop is analysed on
        all of them.
    recording
        Measurements to compare the model with. They also calibrate a converted model. One with an `excitation` is a
        capture of the running loop, which `check_loop` measures.
    board, clock_mhz
        As in `Compiled.estimate`. A `Model` is compiled for this board, as by `compile`.
    compare
        Other models of the same recording, to list beside this one.
    delay
        The loop's delay. By default, the one that the controller was designed for.
    """
    if not (recording is None or isinstance(recording, Recording)):
        raise DataError(f"recording must be a Recording with measured outputs, not a {type(recording).__name__}")
    first, *others = model if isinstance(model, Sequence) and model else [model]
    if isinstance(first, Model) and first.calibration is None and recording:
        first = first.calibrated(recording)
    plant = _ensure_compiled(first, "plant", board)
    if plant.program.has_supervisor:
        raise ModelError("model is a controller: give the plant's model first, and this one as controller")
    damper = None if controller is None else _ensure_compiled(controller, "controller", board)
    systems = [plant, damper] if damper else [plant]
    estimates = [system.estimate(board, clock_mhz) for system in systems] if board else []
    verifications = [plant.verify(recording), *(system.verify() for system in systems[1:])]
    outputs_pair = plant.against(recording) if recording else None
    scores = compute_scores(*outputs_pair) if outputs_pair else None
    analysis = analyse([plant, *others], damper, delay) if damper else None
    if delay is None:
        design = (damper.model.design_info or damper.model.adaptive_info) if damper else None
        delay = design.delay if design else 1
    is_capture = recording is not None and recording.excitation is not None and recording.excitation.any()
    is_measurable = is_capture and not isinstance(analysis, AdaptiveAnalysis)
    loop_check = check_loop(recording, plant, damper, delay) if recording and is_measurable and damper else None
    model_verdict = verdicts.evaluate_model(plant, recording, scores)
    loop_section: Section | None
    if isinstance(analysis, AdaptiveAnalysis):
        assert damper is not None
        loop_verdict = adaptive.evaluate_adaptation(analysis, model_verdict)
        loop_section = adaptive.describe_adaptation(analysis, damper.model, delay)
    else:
        loop_verdict = verdicts.evaluate_loop(analysis, damper, model_verdict)
        loop_section = sections.describe_loop(analysis, delay, 1 + len(others)) if analysis else None
    all_verdicts = (
        model_verdict,
        verdicts.evaluate_code(verifications),
        verdicts.evaluate_board(systems, estimates),
        verdicts.add_measurement(loop_verdict, loop_check),
    )
    body = [
        sections.describe_data(recording) if recording else None,
        sections.describe_fit(plant, outputs_pair, scores),
        sections.describe_frf(plant.model),
        sections.describe_modes(plant.model, verifications[0]),
        sections.compare_families(plant.model, compare, recording),
        sections.describe_quantisation(systems, verifications, estimates),
        loop_section,
        sections.describe_parameters(damper) if damper else None,
        sections.describe_loop_check(loop_check) if loop_check else None,
        sections.describe_provenance(systems, recording),
    ]
    inputs, outputs = (", ".join(signal.name for signal in signals) for signals in (plant.inputs, plant.outputs))
    return Report(f"{inputs} → {outputs}", all_verdicts, tuple(filter(None, body)))
