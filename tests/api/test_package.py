import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from scipy.io import savemat

import vibroc

ROOT = Path(__file__).parents[2]


def test_every_public_name_exists():
    assert all(getattr(vibroc, name) for name in vibroc.__all__)


@pytest.mark.slow
def test_readme_example_runs_from_the_wheel(tmp_path):
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "build", "*.egg-info"))
    subprocess.run([sys.executable, "-m", "build", "--wheel", "-o", tmp_path, source], check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path)
    for directory in ("api", "core", "csrc", "codegen", "identify", "sim"):
        installed = tmp_path / "vibroc" / ("" if directory == "api" else directory)
        for path in (source / directory).rglob("*.*"):
            assert path.suffix == ".pyc" or (installed / path.relative_to(source / directory)).exists(), path
    rig = vibroc.sim.Rig(vibroc.sim.Plate(max_hz=300), dt=2e-4)
    recording = rig.record(rig.noise(30_000))
    savemat(tmp_path / "run.mat", {"Command": recording.u, "Strain": recording.y, "time": recording.time})
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)
    code = f"{example}\nassert vibroc.__file__.startswith({str(tmp_path)!r}), vibroc.__file__"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    vibroc.testing.assert_export_intact(tmp_path / "plant_fmu")
    vibroc.testing.assert_export_intact(tmp_path / "damper_simulink")
