import html.parser
import re

import control
import numpy as np
import pytest
import torch
from scipy import signal

import vibroc
from vibroc.reporting import verdicts

pytestmark = pytest.mark.filterwarnings("ignore::vibroc.DataWarning")
LEAD = control.tf([-1, 1], [1, 0], 1e-3)


@pytest.fixture(scope="module")
def recording():
    random = np.random.default_rng(0)
    u = random.normal(size=4000)
    y = signal.lfilter([0, 0.01], [1, -1.985, 0.995], u) + 0.005 * random.normal(size=4000)
    return vibroc.Recording(u, y, 1e-3, [vibroc.Signal("<script>x</script>", "N")], [vibroc.Signal(r"$\nope$", "µm")])


@pytest.fixture(scope="module")
def plant(recording):
    return vibroc.compile(vibroc.fit(recording, "modal"), name="plant")


def test_page_is_self_contained_and_escapes_names(plant, recording, tmp_path):
    damper, window = vibroc.damp(plant.model, controller=LEAD), vibroc.fit(recording, "lr", window=8)
    report = vibroc.report(plant, recording, damper, board="scalexio", compare=[window])
    assert [verdict.answer for verdict in report.verdicts] == ["yes"] * 4
    page, tags = report.save(tmp_path / "page.html").read_text(encoding="utf-8"), []
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page)
    links = [value for _, attributes in tags for key, value in attributes.items() if key in ("src", "srcset", "href")]
    assert len(links) == 2 * len(report.plot()) == 14 and all(link.startswith("data:image/svg") for link in links)
    assert "script" not in dict(tags) and "&lt;script&gt;x&lt;/script&gt; [N]" in page
    manifest = (plant.export(tmp_path / "c") / "manifest.json").read_text()
    assert sum(digest in manifest for digest in re.findall("<td>([0-9a-f]{64})<", page)) == 2


@pytest.mark.slow
def test_each_verdict_can_be_no(plant, recording):
    other = vibroc.Recording(recording.u, recording.y[::-1], 1e-3, recording.inputs, recording.outputs)
    long_filter = torch.nn.Linear(600, 1, bias=False)  # the lead reversed, and too long for the board
    long_filter.weight.data[:] = torch.tensor(np.r_[np.full(598, 1e-5), -1, 1])
    reversed_controller = vibroc.compile(vibroc.convert(long_filter, 1e-3, window=600), recording.y)
    report = vibroc.report(plant, other, reversed_controller, board="ds1104", clock_mhz=1)
    assert [verdict.answer for verdict in report.verdicts] == ["no", "yes", "no", "no"]
    assert "the loop is unstable" in repr(report)
    assert verdicts.evaluate_code([plant.verify(1e3 * recording.u)]).answer == "partly"


def test_loop_is_judged_on_every_listed_plant(plant):
    damper = vibroc.compile(vibroc.damp(plant.model, limit=3.0, controller=LEAD))
    reversed_plant = vibroc.convert(
        control.tf([-0.01], [1, -1.985, 0.995], 1e-3), inputs=plant.inputs, outputs=plant.outputs
    )
    alone, both = (vibroc.report(plants, None, damper) for plants in ([plant], [plant, reversed_plant]))
    assert [alone.verdicts[3].answer, both.verdicts[3].answer] == ["yes", "no"]
    (parameters,) = (section.tables[0][1] for section in alone.sections if section.title.startswith("Limits"))
    assert ["upper_limit", "3", "0 to 3"] in [row[:3] for row in parameters]


def test_unchecked_model_is_not_reported_good(recording):
    converted = vibroc.convert(LEAD).calibrated(recording.u)
    answers = [verdict.answer for verdict in vibroc.report(converted).verdicts]
    assert answers == ["not checked", "yes", "not checked", "not checked"]


@pytest.mark.filterwarnings("ignore::vibroc.DataWarning")
def test_flexible_model_of_periodic_excitation_is_good_only_after_a_test_on_another(random):
    periodic, other = (
        vibroc.Recording(u, signal.lfilter([0, 0.3], [1, -0.5], u) + 0.003 * random.normal(size=len(u)), 1e-3)
        for u in (np.tile(random.normal(size=600), 5), random.normal(size=2000))
    )
    plant = vibroc.compile(vibroc.fit(periodic, "lr", window=16))
    answers = [vibroc.report(plant, data).verdicts[0].answer for data in (None, periodic, other)]
    assert answers == ["partly", "partly", "yes"]
