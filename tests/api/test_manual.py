import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import vibroc

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run_python(directory, *arguments):
    process = subprocess.run([sys.executable, *map(str, arguments)], cwd=directory, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_has_a_target(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], anchor


def test_api_page_lists_every_public_name():
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in vibroc.__all__ if f"`{name}" not in page] == []


@pytest.mark.slow
def test_tutorial_code_runs(tmp_path):
    page = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
    printed = run_python(tmp_path, "-c", "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))
    assert printed.count("? Yes.") == 4 and float(re.search(r"trips as 'unstable', at (\S+) times", printed)[1]) < 5
    for line in re.findall(r"```sh\n(.*?)```", page, re.DOTALL)[0].splitlines():
        run_python(tmp_path, "-m", *shlex.split(line))
    assert (tmp_path / "plant.html").stat().st_size > 100_000


@pytest.mark.slow
def test_regression_example_passes(tmp_path):
    assert "4 passed" in run_python(tmp_path, "-m", "pytest", ROOT / "examples" / "regression_test.py")


@pytest.mark.slow
def test_each_surrogate_of_the_closed_loop_example_predicts_the_reduction(tmp_path):
    lines = run_python(tmp_path, ROOT / "examples" / "closed_loop.py").splitlines()[-5:]
    expected, *predicted = (float(line.split()[-2]) for line in lines)
    assert expected > 15 and predicted == pytest.approx([expected] * 4, abs=3)
