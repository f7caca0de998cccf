import re

import numpy as np
import pytest
import typer
from scipy.io import savemat
from typer.testing import CliRunner

import vibroc
from vibroc.cli import data
from vibroc.cli import options as cli_options
from vibroc.identify.io.writer import write_csv

TIME = 3 + np.arange(12) * 0.004
FORCE, STRAIN = np.linspace(-1.25, 1.5, 12), np.geomspace(1e-7, 1234.5, 12)
ROWS = [[repr(float(x)) for x in row] for row in zip(TIME, FORCE, STRAIN)]
HEADER = ["time", "Force", "Strain"]


def format_table(rows, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


CLEAN = format_table([HEADER, *ROWS])
VARIANTS = {
    "clean": CLEAN.encode(),
    "windows": format_table([HEADER, *ROWS], end="\r\n").encode("utf-8-sig"),
    "unicode text": format_table([HEADER, *ROWS], "\t", "\r\n").encode("utf-16"),
    "unicode text with no mark": format_table([HEADER, *ROWS], "\t").encode("utf-16-le"),
    "wrapped titles": format_table([['"time\n(s)"', '"Force\n(N)"', "Strain"], *ROWS], end="\r\n").encode(),
    "german": format_table([HEADER, *ROWS], ";").replace(".", ",").encode(),
    "spaces": format_table([HEADER, *ROWS], "   ").encode(),
    "comma and space": format_table([HEADER, *ROWS], ", ").encode(),
    "quoted": format_table([[f'"{cell}"' for cell in row] for row in (HEADER, *ROWS)]).encode(),
    "trailing separators": format_table([HEADER, *ROWS], end=",\n").encode(),
    "title lines": ("Plate test 4\nRate,250\n\n" + CLEAN).encode(),
    "units row": format_table([HEADER, ["s", "N", "µm"], *ROWS]).encode("cp1252"),
    "empty rows": (format_table([HEADER, [""], *ROWS[:5], ["", "", ""], *ROWS[5:]]) + "\n,,\n").encode(),
    "numpy's comment": ("# " + format_table([HEADER, *ROWS], " ")).encode(),
    "milliseconds": format_table(
        [["Time (ms)", *HEADER[1:]], *([str(4 * i), *row[1:]] for i, row in enumerate(ROWS))]
    ).encode(),
    "text column": format_table([[*HEADER, "note"], *([*row, "fine"] for row in ROWS)]).encode(),
    "old mac": format_table([["Test 4"], HEADER, *ROWS], end="\r").encode(),
    "typographic minus": CLEAN.replace("-", "−").encode(),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"').encode(),
    "thousands points": format_table([HEADER, *ROWS], ";").replace(".", ",").replace("1234,5", "1.234,5").encode(),
    "thousands spaces": format_table([HEADER, *ROWS], "\t").replace("1234.5", "1\u202f234.5").encode(),
    "quoted decimal commas": format_table(
        [[f'"{c.replace(".", ",")}"' for c in row] for row in (HEADER, *ROWS)]
    ).encode(),
    "spaces and decimal commas": format_table([HEADER, *ROWS], " ").replace(".", ",").encode(),
    "spaces and units": format_table([["time (s)", "Force (N)", "Strain"], *ROWS], "  ").encode(),
    "an open quote above": ('"Plate, 12 inch\n' + CLEAN).encode(),
    "numbers above": ("Serial,4711,2\n24,3\nDate,2024-01-31,12:30:00\n\n" + CLEAN).encode(),
    "a footer": (CLEAN + "\nEnd of data\n").encode(),
    "group names": ("rig,,sensors\n" + CLEAN).encode(),
    "row numbers": format_table([HEADER, *([str(i), *row] for i, row in enumerate(ROWS, 1))], " ").encode(),
    "stated rate": ("Sample rate: 0.25 kHz\n" + format_table([row[1:] for row in (HEADER, *ROWS)])).encode(),
    "dates": format_table(
        [["Stamp", *HEADER[1:]], *([f"2024-01-31 12:00:00.{4 * i:03}", *row[1:]] for i, row in enumerate(ROWS))]
    ).encode(),
    "past midnight": format_table(
        [HEADER]
        + [[f"31.01.2024 23:59:59,{980 + 4 * i}", *row[1:]] for i, row in enumerate(ROWS[:5])]
        + [[f"01.02.2024 00:00:00,{4 * i:03}", *row[1:]] for i, row in enumerate(ROWS[5:])],
        ";",
    ).encode(),
    "tagged header": (";Title, logger\n;Headers, " + CLEAN).encode(),
    "tagged header and units": ("Names:,time,Force,Strain\nUnits:,s,N,-\n" + format_table(ROWS)).encode(),
    "tag in the first name": ("# Columns: " + CLEAN).encode(),
    "tag and spaces": ("% columns: " + format_table([HEADER, *ROWS], " ")).encode(),
    "tag without time": (";SampleRate, 250,Hz\n;Headers, " + format_table([r[1:] for r in (HEADER, *ROWS)])).encode(),
    "unused last name": CLEAN.replace("Strain", "Strain,Comment").encode(),
    "key-value pairs": (
        "Name;run\n\nName;Force;Name;Strain\nSampleTime[ms];4;SampleTime[ms];4\nUnit;N;Unit;(None)\nOffset;0;Offset;0\n\n"
        + format_table([[str(4 * i), row[1], str(4 * i), row[2]] for i, row in enumerate(ROWS)], ";")
        + "EOF\n"
    ).encode(),
    "key column": (
        "Channel,Force,Strain\nUnit,N,-\nSample rate,250 Hz,250 Hz\nSerial,A12,B13\n" + format_table(ROWS)
    ).encode(),
    "settings columns": format_table(
        [*left, "", row[0], row[1], "", *right, "", row[0], row[2], ""]
        for row, left, right in zip(
            ROWS,
            *(
                [["Record Length", "12"], ["Sample Interval", "4e-03"], ["Source", name], *[["", ""]] * 9]
                for name in HEADER[1:]
            ),
        )
    ).encode(),
    "a count and its increment": format_table(
        [["X", *HEADER[1:], "Start", "Increment"], ["Sequence", "", "", "-1e-3", "4e-3"]]
        + [[str(i), *row[1:], ""] for i, row in enumerate(ROWS)]
    ).encode(),
}


def assert_matches_source(recording):
    assert np.array_equal(recording.u[:, 0], FORCE) and np.array_equal(recording.y[:, 0], STRAIN)
    assert recording.dt == pytest.approx(0.004)


@pytest.mark.parametrize("style", VARIANTS)
def test_table_variants_give_the_same_recording(style, tmp_path):
    (tmp_path / "run.csv").write_bytes(VARIANTS[style])
    recording = vibroc.read(tmp_path / "run.csv", ["force"], ["Strain"])
    assert_matches_source(recording)
    assert recording.outputs == (vibroc.Signal("Strain", "µm" if style == "units row" else ""),)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("rows", [3, 600, 20_000])
def test_non_ascii_names_are_decoded(encoding, rows, tmp_path):
    minus = "-" if encoding == "cp1252" else "−"
    (tmp_path / "run.csv").write_text("Kraft [N],Dehnung ä [µm]\n" + f"{minus}1.5,2.25\n" * rows, encoding)
    recording = vibroc.read(tmp_path / "run.csv", 0, 1, dt=1)
    assert recording.outputs == (vibroc.Signal("Dehnung ä", "µm"),) and recording.u.sum() == -1.5 * rows


def test_headerless_table_is_read_by_index(tmp_path):
    (tmp_path / "run.txt").write_text(format_table(ROWS, "\t"))
    assert_matches_source(vibroc.read(tmp_path / "run.txt", 1, 2, dt=0.004))
    with pytest.warns(vibroc.DataWarning, match="using channel '0' as time in seconds"):
        assert_matches_source(vibroc.read(tmp_path / "run.txt", 1, 2))


@pytest.mark.parametrize(
    ("text", "first"),
    [
        (format_table([["0", "1", "2"], *ROWS]), FORCE[0]),
        (format_table([["", "0", "1"], *ROWS]), STRAIN[0]),
        (format_table([["x-axis", "1", "2"], ["second", "Volt", "Volt"], *ROWS]), FORCE[0]),
        ("0,1\n0.004,0.98\n0.008,0.92\n0.012,0.8\n", 1),
        ("1,2,3\n4,5,6\n7,8,9\n", 2),
    ],
)
def test_numeric_header_is_distinguished_from_a_sample(text, first, tmp_path):
    (tmp_path / "run.csv").write_text(text)
    assert vibroc.read(tmp_path / "run.csv", [], "1", dt=0.004).y[0, 0] == first


@pytest.mark.parametrize("separator", ",;\t ")
@pytest.mark.parametrize("invalid_cell", ["over", "NaN", "#DIV/0!", "1.2.3", "inf", '""'])
def test_every_invalid_cell_is_reported(separator, invalid_cell, tmp_path):
    for row, column in [(0, 0), (0, 1), (0, 2), (1, 0), (5, 1), (11, 0), (11, 2)]:
        rows = [list(cells) for cells in ROWS]
        rows[row][column] = invalid_cell
        (tmp_path / "run.csv").write_text(format_table([HEADER, *rows], separator))
        with pytest.raises(vibroc.DataError, match=rf"at sample {row} \(line {row + 2}\)"):
            vibroc.read(tmp_path / "run.csv", "Force", "Strain")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("u,y\n1.5,2.5\nNaN,NaN\n3.5,4.5\n", "NaN or empty at sample 1"),
        ("u,y\n#N/A,#N/A\n1.5,2.5\n3.5,4.5\n", "'#N/A', which is not a number, at sample 0"),
        ("u,y\n1.5,2.5\n3.5,4.5\n#N/A,#N/A\n", "'#N/A', which is not a number, at sample 2"),
        ("t,u,y\n9:00:00,1.5,over\n9:00:01,1.5,2.5\n9:00:02,1.5,2.5\n", "'over', which is not a number, at sample 0"),
        ("t,y\n9:00:00,(2.5)\n9:00:01,2.5\n9:00:02,2.5\n", "which is not a number, at sample 0"),
        ("y\n1.5\n\n3.5\n", "NaN or empty at sample 1"),
        ("u y z\n1.5 2.5 1\n2.5 1\n1.5 2.5 1\n", "NaN or empty at sample 1"),
        ('u,y\n0.5,"1,234"\n0.5,"2,345"\n', "may mark decimals or thousands"),
        ("u;y\n1;987\n2;1.234\n", "may mark decimals or thousands"),
        ("u,y\n1,5,2,5\n3,5,4,5\n", "if its commas mark decimals too"),
        ("u,y\n" + "1.500,2.125e-03\n" * 20 + "1.500,2.125e-0", "the file is truncated"),
    ],
)
def test_table_without_time_drops_no_row_silently(text, message, tmp_path):
    (tmp_path / "run.csv").write_text(text)
    with pytest.raises(vibroc.DataError, match=message):
        vibroc.read(tmp_path / "run.csv", [], "y", dt=1)


def test_numpy_and_mat_files(tmp_path):
    np.save(tmp_path / "rows.npy", [TIME, FORCE, STRAIN])
    assert_matches_source(vibroc.read(tmp_path / "rows.npy", [1], [2], dt=0.004))
    np.savez(tmp_path / "named.npz", u=FORCE, y=STRAIN, dt=0.004)
    assert_matches_source(vibroc.read(tmp_path / "named.npz"))
    savemat(
        tmp_path / "run.mat",
        {"Force": FORCE, "rig": {"Strain": [STRAIN, -STRAIN]}, "Fs": 250, "note": "text"},
    )
    recording = vibroc.read(tmp_path / "run.mat", "Force", "rig.Strain")
    assert_matches_source(recording)
    assert [signal.name for signal in recording.outputs] == ["rig.Strain[0]", "rig.Strain[1]"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN, {"inputs": "Farce"}, "no channel 'Farce'; the channels are 'time', 'Force', 'Strain'"),
        (CLEAN, {"inputs": None}, "no input channel is selected"),
        (CLEAN, {"dt": 0.001}, "its own sample time is 0.004"),
        (CLEAN.replace("time", "Force"), {}, "matches channels 0 and 1"),
        (CLEAN.replace("time", "index"), {}, "no time base"),
        (CLEAN.replace(",-0.5,", ",NaN,"), {}, "'Force' is NaN or empty at sample 3"),
        (CLEAN.replace(",-1.25,", ",,"), {}, "'Force' is NaN or empty at sample 0"),
        (CLEAN.replace(",-0.5,", ",over,"), {}, "'over', which is not a number, at sample 3"),
        (CLEAN.replace(",-1.25,", ",over,"), {}, "'over', which is not a number, at sample 0"),
        (CLEAN.replace(",-0.5,", ",-0,5,"), {}, "sample 3 has more than the 3 cells"),
        (format_table([HEADER, *ROWS[:6], *ROWS[7:]]), {}, "time jumps from 3.02 to 3.028 at sample 6"),
        (format_table([HEADER, *ROWS[::-1]]), {}, "time jumps"),
        (format_table([HEADER]), {}, "no row of numbers"),
        ("", {}, "it is empty"),
    ],
)
def test_invalid_table_is_rejected_with_its_cause(text, options, message, tmp_path):
    (tmp_path / "run.csv").write_text(text)
    with pytest.raises(vibroc.DataError, match=message):
        vibroc.read(tmp_path / "run.csv", **{"inputs": "Force", "outputs": "Strain"} | options)


@pytest.mark.parametrize("name", ["run.mat", "run.npz"])
def test_truncated_binary_file_is_rejected(name, tmp_path):
    savemat(tmp_path / "run.mat", {"u": FORCE, "y": STRAIN})
    np.savez(tmp_path / "run.npz", u=FORCE, y=STRAIN)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-30])
    with pytest.raises(vibroc.DataError, match="truncated or damaged"):
        vibroc.read(tmp_path / name, dt=1)


def test_written_csv_round_trips_and_escapes_formulas(tmp_path):
    write_csv(tmp_path / "out.csv", np.c_[FORCE, STRAIN], [vibroc.Signal("=1+1"), vibroc.Signal("a, b", "m")], 0.004)
    assert (tmp_path / "out.csv").read_text().startswith("time [s],'=1+1,")
    assert_matches_source(vibroc.read(tmp_path / "out.csv", "=1+1", "a, b"))


@pytest.mark.parametrize("name", ["=1+1", "\t@sum", "a;=1+1", "a\n-1", 'a;"+1', "7"])
def test_formulas_are_escaped_for_every_spreadsheet_separator(name, tmp_path):
    write_csv(tmp_path / "out.csv", FORCE[:, None], [vibroc.Signal(name)], 0.004)
    header = (tmp_path / "out.csv").read_text().splitlines()[0]
    assert not re.search(r'[,;\t][ "]*[-=+@]', header)
    assert np.array_equal(vibroc.read(tmp_path / "out.csv", [], name).y[:, 0], FORCE)


def test_dt_overrides_only_dates_that_repeat(tmp_path):
    rows = [[f"2024-01-31 12:00:0{i // 9}", *row[1:]] for i, row in enumerate(ROWS)]
    (tmp_path / "run.csv").write_text(format_table([["Logged", *HEADER[1:]], *rows]))
    assert_matches_source(vibroc.read(tmp_path / "run.csv", "Force", "Strain", dt=0.004))
    (tmp_path / "run.csv").write_bytes(VARIANTS["dates"])
    with pytest.raises(vibroc.DataError, match="its own sample time"):
        vibroc.read(tmp_path / "run.csv", "Force", "Strain", dt=0.001)


def test_recording_validates_its_arrays():
    recording = vibroc.Recording(FORCE, np.c_[STRAIN, TIME], 0.5)
    assert recording[2:7].y.shape == (5, 2) and recording[2:7].u[0, 0] == FORCE[2]
    for u, dt, message in [
        (FORCE[1:], 1, "same number"),
        (1j * FORCE, 1, "real numbers"),
        (FORCE, 0, "positive"),
        (FORCE, np.timedelta64(4, "ms"), "positive"),
        (np.ma.masked_less(FORCE, -1), 1, "NaN or empty at sample 0"),
    ]:
        with pytest.raises(vibroc.DataError, match=message):
            vibroc.Recording(u, STRAIN, dt)
    with pytest.raises(vibroc.DataError, match="alias"):
        recording[::2]


def test_recording_may_have_no_input(tmp_path):
    (tmp_path / "run.csv").write_text(CLEAN)
    for recording in (
        vibroc.read(tmp_path / "run.csv", [], "Strain"),
        vibroc.Recording(None, STRAIN, 0.004, None, "Strain"),
    ):
        assert recording.u.shape == (12, 0) and recording.inputs == ()
        assert repr(recording[2:7]) == "Recording: no input -> Strain, 5 samples at 250 Hz"


def test_utf8_that_starts_after_a_long_ascii_prefix(tmp_path):
    (tmp_path / "run.csv").write_text("u,y\n" + "1.5,2.25\n" * 8000 + "−1.5,2.25\n", "utf-8")
    assert vibroc.read(tmp_path / "run.csv", dt=1).u[-1, 0] == -1.5


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("u;y\n1;987\n2;1.234\n", {"decimal": ","}, [987, 1234]),
        ("u;y\n1;987\n2;1.234\n", {"decimal": "."}, [987, 1.234]),
        ('u,y\n0.5,"1,234"\n0.5,"2,345"\n', {"decimal": "."}, [1234, 2345]),
        ("u:y\n1.5:2\n2.5:3\n", {"separator": ":"}, [2, 3]),
        ("u,y,note\n1.5,2\n2.5,3\n", {"header_row": 0}, [2, 3]),
        ("remark\n" * 500 + "u,y\nleft,right\n1.5,2\n2.5,3\n", {"header_row": 500}, [2, 3]),
    ],
)
def test_error_names_the_argument_that_resolves_an_ambiguity(text, options, expected, tmp_path):
    (tmp_path / "run.csv").write_text(text)
    with pytest.raises(vibroc.DataError, match=next(iter(options))):
        vibroc.read(tmp_path / "run.csv", dt=1)
    assert vibroc.read(tmp_path / "run.csv", dt=1, **options).y[:, 0].tolist() == expected


def test_encoding_selects_another_code_page(tmp_path):
    (tmp_path / "run.csv").write_text(CLEAN.replace("Force", "Сила"), "cp1251")
    assert_matches_source(vibroc.read(tmp_path / "run.csv", "Сила", "Strain", encoding="cp1251"))


@pytest.mark.parametrize(
    "options",
    [{"separator": ";;"}, {"decimal": ";"}, {"header_row": -1}, {"header_row": 99}, {"encoding": "no-such-encoding"}],
)
def test_invalid_table_option_is_named(options, tmp_path):
    (tmp_path / "run.csv").write_text(CLEAN)
    with pytest.raises(vibroc.DataError, match=f"{next(iter(options))}="):
        vibroc.read(tmp_path / "run.csv", **options)


def test_excitation_is_read_with_the_same_segment(tmp_path):
    (tmp_path / "run.csv").write_text(format_table([[*HEADER, "Dither"], *([*r, str(i)] for i, r in enumerate(ROWS))]))
    recording = vibroc.read(tmp_path / "run.csv", "Force", "Strain", excitation="Dither", samples=slice(2, 5))
    assert recording.excitation.tolist() == [[2], [3], [4]] and np.array_equal(recording.u[:, 0], FORCE[2:5])
    with pytest.raises(vibroc.DataError, match="excitation has shape"):
        vibroc.read(tmp_path / "run.csv", ["Force", "time"], "Strain", excitation="Dither")


def test_command_line_table_options_apply_to_one_command(tmp_path):
    path = tmp_path / "run.csv"
    path.write_text("note\nt:Сила\n0,0:987\n0,5:1.234\n", "cp1251")
    app = typer.Typer()
    app.command()(cli_options.add_table_options(data.info))
    arguments = [str(path), "--separator", ":", "--decimal", ",", "--header-row", "1", "--encoding", "cp1251"]
    assert "Сила: 2 samples, from 987 to 1234" in CliRunner().invoke(app, arguments, catch_exceptions=False).output
    (tmp_path / "clean.csv").write_text(CLEAN)
    assert_matches_source(vibroc.read(tmp_path / "clean.csv", "Force", "Strain"))


def test_sample_interval_above_a_wide_table_is_not_a_settings_column(tmp_path):
    header = "Sample Interval,0.004,0.004,0.004,0.004\ntime,Force,Strain,a,b\n"
    (tmp_path / "run.csv").write_text(header + format_table([*row, "1.5", "2.5"] for row in ROWS))
    assert_matches_source(vibroc.read(tmp_path / "run.csv", "Force", "Strain"))
