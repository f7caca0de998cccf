"""One short recording, written in the layout of each instrument."""

import numpy as np
import pandas as pd
from scipy.io import savemat

DT = 0.004
TIME = 3 + np.arange(24) * DT
FORCE, STRAIN = np.round(np.random.default_rng(0).normal(size=(2, 24)) * [[9], [0.5]], 4)
FRAME = pd.DataFrame({"time": TIME, "Force [N]": FORCE, "Strain": STRAIN})


def make_structs(*items):
    array = np.empty((1, len(items)), [(name, object) for name in items[0]])
    for index, item in enumerate(items):
        array[0, index] = tuple(item.values())
    return array


def make_controldesk_struct():
    """The strain is recorded on two rasters, and names repeat."""

    def make_trace(path, data, unit, axis):
        return {"Name": "In1", "Path": f"Model Root/{path}", "Data": data[None], "Unit": unit, "XIndex": axis}

    axes = make_structs({"Data": TIME[None, ::2], "Unit": ""}, {"Data": TIME[None], "Unit": ""})
    traces = (
        make_trace("Force", FORCE, "N", 2),
        make_trace("Slow", STRAIN[::2], "", 1),
        make_trace("Strain", STRAIN, "", 2),
    )
    return {"rec1_001": {"X": axes, "Y": make_structs(*traces)}}


def make_scope_struct():
    signals = [
        {"values": x[:, None], "dimensions": 1, "label": name} for name, x in (("Force", FORCE), ("Strain", STRAIN))
    ]
    return {"Scope": {"time": TIME[:, None], "signals": make_structs(*signals), "blockName": "rig/Scope"}}


def save_v73(path, variables):
    import hdf5storage

    hdf5storage.savemat(str(path), variables, store_python_metadata=False)


def write_controldesk_csv(path):
    rows = [f",{t!r},{u!r},{y!r}\n" for t, u, y in FRAME.to_numpy().tolist()]
    path.write_text(
        'descriptions,General,User,x\n,General,Origin,"a, b"\n,Measurement,Length,0.092\n\ntrace_size,24\n'
        "trace_types,4,4,4\ntrace_names,,In1,In1\ntrace_units,,N,\npath,,Model Root/Force,Model Root/Strain\n"
        "flags,,0,0\nmin,,-Infinity,-Infinity\ntrace_values" + "".join(rows) + "\n"
    )


def write_mdf(path, invalid=None, version="4.10"):
    from asammdf import MDF, Signal

    with MDF(version=version) as file:
        file.append([Signal(STRAIN[::2], TIME[::2], name="Slow")])
        file.append([Signal(FORCE, TIME, "N", "Force", invalidation_bits=invalid), Signal(STRAIN, TIME, name="Strain")])
        file.save(path, overwrite=True)


def write_tdms(path):
    from nptdms import ChannelObject, TdmsWriter

    with TdmsWriter(path) as file:
        for half in (slice(12), slice(12, None)):
            force = ChannelObject("Rig", "Force", FORCE[half], {"wf_increment": DT, "unit_string": "N"})
            file.write_segment([force, ChannelObject("Rig", "Strain", STRAIN[half], {"wf_increment": DT})])


def write_lvm(path, has_timestamps=False, second_start="10:00:00,048"):
    """Two segments, with decimal commas."""
    text = "LabVIEW Measurement\t\nSeparator\tTab\nDecimal_Separator\t,\n***End_of_Header***\t\n"
    for start, half in (("10:00:00,000", FRAME[:12]), (second_start, FRAME[12:])):
        text += f"\t\nChannels\t2\t\t\nSamples\t12\t12\t\nTime\t{start}\t{start}\t\nY_Unit_Label\tN\t\t\n"
        text += "X0\t0,0E+0\t0,0E+0\t\nDelta_X\t0,004000\t0,004000\t\n***End_of_Header***\t\t\t\n"
        text += "X_Value\tForce\tStrain\tComment\n"
        text += "".join(f"{f'{t:f}' if has_timestamps else ''}\t{u:f}\t{y:f}\n" for t, u, y in half.to_numpy()).replace(
            ".", ","
        )
    path.write_text(text, newline="\r\n")


def write_uff(path, function_type=1, is_binary=False):
    content = b""
    for node, (name, unit, data) in enumerate((("Force", "N", FORCE), ("Strain", "NONE", STRAIN)), 1):
        lines = ["    -1", f"    58b{1:6}{2:6}{11:12}{data.nbytes:12}" if is_binary else "    58", name, *["NONE"] * 4]
        lines += [f"{function_type:5}{0:10}{0:5}{0:10} {'NONE':10}{node:10}{3:4} {'NONE':10}{0:10}{0:4}"]
        lines += [f"{4:10}{len(data):10}{1:10}{0:13.5E}{DT:13.5E}{0:13.5E}"]
        axes = (17, "s"), (0, unit), (0, "NONE"), (0, "NONE")
        lines += [f"{kind:10}{0:5}{0:5}{0:5} {'NONE':20} {label:20}" for kind, label in axes]
        text = "".join("".join(f"{x:20.12E}" for x in row) + "\n" for row in data.reshape(-1, 4))
        content += "\n".join([*lines, ""]).encode() + (data.tobytes() if is_binary else text.encode()) + b"    -1\n"
    path.write_bytes(content)


def write_workbook(path):
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        pd.DataFrame([["Operator", "someone"]]).to_excel(book, sheet_name="Notes", index=False, header=False)
        FRAME.to_excel(book, sheet_name="Run", index=False, startrow=2, startcol=1)
        book.sheets["Run"]["A1"] = "Plate test"


def write_hdf5(path):
    import h5py

    with h5py.File(path, "w") as file:
        file.create_group("rig").attrs["sample_rate"] = 1 / DT
        file.create_dataset("rig/Force", data=FORCE).attrs["unit"] = "N"
        file.create_dataset("rig/sensors/Strain", data=STRAIN, compression="gzip")


WRITERS = {
    "desk.mat": lambda path: savemat(path, make_controldesk_struct(), do_compression=True),
    "desk_v73.mat": lambda path: save_v73(path, make_controldesk_struct()),
    "desk.csv": write_controldesk_csv,
    "desk.mf4": write_mdf,
    "old.mdf": lambda path: write_mdf(path, version="3.30"),
    "scope.mat": lambda path: savemat(path, make_scope_struct()),
    "scope_v73.mat": lambda path: save_v73(path, make_scope_struct()),
    "plain.mat": lambda path: savemat(path, {"rig": {"t": TIME, "Force": FORCE, "Strain": STRAIN}}),
    "plain_v73.mat": lambda path: save_v73(path, {"Fs": 1 / DT, "Force": FORCE, "Strain": STRAIN}),
    "run.npz": lambda path: np.savez(path, t=TIME, Force=FORCE, Strain=STRAIN),
    "run.csv": lambda path: FRAME.to_csv(path, index=False, float_format="%.4f"),
    "run.tdms": write_tdms,
    "run.lvm": write_lvm,
    "stamped.lvm": lambda path: write_lvm(path, has_timestamps=True),
    "run.uff": write_uff,
    "run.ufb": lambda path: write_uff(path, is_binary=True),
    "run.h5": write_hdf5,
    "run.feather": FRAME.to_feather,
    "run.xlsx": write_workbook,
    "run.parquet": lambda path: FRAME.set_index("time").to_parquet(path),
}
