"""MATLAB objects. The property names of a timeseries are those in files of MATLAB R2019a to R2021b."""

import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.io

import vibroc

U, Y = np.random.default_rng(0).normal(size=(2, 200))
TIME = 0.002 * np.arange(200)
REFERENCE = np.array([0xDD000000, 2, 1, 1, 1, 1], np.uint32)  # to an object


def create_object(class_name, **properties):
    """An object as mat-io decodes it. mat-io cannot write nested ones."""
    arrays = {name: x if isinstance(x, SimpleNamespace) else np.atleast_2d(x) for name, x in properties.items()}
    return SimpleNamespace(classname=class_name, properties=arrays)


def create_timeseries(data, unit="", **axis):
    time_info = create_object("tsdata.timemetadata", **{"Units": "seconds", "Length": 200.0} | axis)
    data_info = create_object("tsdata.datametadata", Units=unit)
    return create_object("timeseries", TimeInfo=time_info, DataInfo=data_info, Data_=data)


def create_struct(**fields):
    struct = np.empty((1, 1), [(name, object) for name in fields])
    struct[0, 0] = tuple(fields.values())
    return struct


def create_dataset(*elements):
    storage = create_object(
        "Simulink.SimulationData.Storage.RamDatasetStorage", any=create_struct(Elements=np.array([elements], object))
    )
    return create_object("Simulink.SimulationData.Dataset", any=create_struct(Storage=storage))


def save_objects(path, monkeypatch, **variables):
    """Write a reference to each object, and replace mat-io by a module that returns the objects."""
    monkeypatch.setitem(sys.modules, "matio", SimpleNamespace(load_from_mat=lambda *_, **__: variables))
    scipy.io.savemat(path, dict.fromkeys(variables, REFERENCE))


def assert_recording(recording):
    assert recording.dt == pytest.approx(0.002, rel=1e-12)
    assert np.array_equal(recording.u[:, 0], U) and np.array_equal(recording.y[:, 0], Y)


@pytest.mark.slow
@pytest.mark.parametrize("version", ["v7", "v7.3"])
def test_table_and_timetable_give_their_samples_and_time(version, tmp_path):
    import matio

    table = pd.DataFrame({"Time": TIME, "Force": U, "Strain": Y})
    timetable = pd.DataFrame(
        {"Drive": U, "Tip": Y}, pd.to_timedelta(2 * np.arange(200), "ms").as_unit("ms").rename("Time")
    )
    matio.save_to_mat(path := tmp_path / "run.mat", {"log": table, "rig": timetable, "gains": np.arange(3.0)}, version)
    assert_recording(vibroc.read(path, "Force", "log.Strain"))
    assert_recording(vibroc.read(path, "Drive", "Tip"))
    assert vibroc.read(path, [], 0, dt=1).outputs[0].name == "gains"  # objects do not shift the indices of arrays


def test_timeseries_of_a_simulation_output_give_their_samples_and_time(tmp_path, monkeypatch):
    signals = {
        "drive": create_timeseries(U[:, None], "V", Start_=0.0, Increment_=0.002),
        "strain": create_timeseries(np.reshape([Y, U], (2, 1, 200)), Units="milliseconds", Time_=1e3 * TIME[:, None]),
    }
    output = create_object("Simulink.SimulationOutput", Data=create_struct(**signals))
    save_objects(tmp_path / "run.mat", monkeypatch, out=output)
    recording = vibroc.read(tmp_path / "run.mat", "drive", "out.strain")
    assert_recording(recording)
    assert recording.inputs == (vibroc.Signal("out.drive", "V"),) and np.array_equal(recording.y[:, 1], U)


def test_arrays_and_structures_of_a_simulation_output_give_their_samples_and_time(tmp_path, monkeypatch):
    scope = create_struct(time=TIME[:, None], signals=create_struct(values=Y[:, None], label=np.array(["<strain>"])))
    data = create_struct(drive=U.reshape(1, 1, -1), scope=scope, tout=TIME[:, None])
    save_objects(tmp_path / "run.mat", monkeypatch, out=create_object("Simulink.SimulationOutput", Data=data))
    assert_recording(vibroc.read(tmp_path / "run.mat", "drive", "strain"))
    assert vibroc.read(tmp_path / "run.mat", [], "out.drive").dt == pytest.approx(0.002)


def test_elements_of_a_dataset_are_selected_by_name_or_index(tmp_path, monkeypatch):
    drive, strain = (create_timeseries(x[:, None], Start_=0.0, Increment_=0.002) for x in (U, Y))
    drive.properties["Name"] = np.array(["drive"])
    dataset = create_dataset(
        drive,
        create_object("Simulink.SimulationData.Signal", Name="strain", Values=drive),
        create_object("Simulink.SimulationData.Signal", Values=strain),
        create_object("Simulink.SimulationData.Signal", Name="bus", Values=create_struct(root=drive, tip=strain)),
    )
    output = create_object("Simulink.SimulationOutput", Data=create_struct(logsout=dataset))
    save_objects(tmp_path / "run.mat", monkeypatch, out=output)
    assert_recording(vibroc.read(tmp_path / "run.mat", "out.logsout.drive", "logsout[2]"))
    assert_recording(vibroc.read(tmp_path / "run.mat", "out.logsout.strain", "out.logsout.bus.tip"))


def test_streamed_dataset_error_names_the_file_version_to_save(tmp_path, monkeypatch):
    storage = create_object("Simulink.SimulationData.Storage.MatFileDatasetStorage", Version_=4.0)
    dataset = create_object("Simulink.SimulationData.Dataset", any=create_struct(Storage=storage))
    save_objects(tmp_path / "run.mat", monkeypatch, logsout=dataset)
    with pytest.raises(vibroc.DataError, match=r"'logsout' is a Simulink Dataset .* save it again with '-v7'"):
        vibroc.read(tmp_path / "run.mat")


def test_without_the_package_arrays_are_read_and_objects_name_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matio", None)
    scipy.io.savemat(tmp_path / "both.mat", {"log": REFERENCE, "u": U, "y": Y, "t": TIME})
    scipy.io.savemat(tmp_path / "object.mat", {"log": REFERENCE})
    assert_recording(vibroc.read(tmp_path / "both.mat"))
    for name in ("both.mat", "object.mat"):
        with pytest.raises(vibroc.DataError, match="pip install mat-io"):
            vibroc.read(tmp_path / name, [], "log")
