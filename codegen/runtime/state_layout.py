"""The memory layout of the C state struct, as a description that can be stored, and as a NumPy record."""

from typing import Literal

import msgspec
import numpy as np

from vibroc.codegen.ir.program import DTYPES, ElementType, Program
from vibroc.codegen.runtime.toolchain import FFI
from vibroc.core.errors import ModelError
from vibroc.core.signals import Array

MAX_ALIGNMENT = 64  # bytes: a cache line, and the widest vector
COUNTERS = ("saturated_steps", "invalid_steps")
FieldRole = Literal["counter", "supervisor", "delay"]


class StateField(msgspec.Struct, frozen=True):
    """One member of the struct. A counter is a scalar, and a delay's `length` may include padding."""

    name: str
    role: FieldRole
    type: ElementType
    length: int  # in elements
    offset: int  # in bytes


class StateDescription(msgspec.Struct, frozen=True):
    """`msgspec.to_builtins` and `msgspec.convert` turn it to and from JSON values."""

    fields: tuple[StateField, ...]
    byte_count: int


type Member = tuple[str, FieldRole, ElementType, int]  # name, role, type and length
COUNTER_MEMBERS: list[Member] = [(name, "counter", "i32", 1) for name in COUNTERS]


def pack_fields(members: list[Member]) -> StateDescription:
    """Place `members` consecutively."""
    fields, offset = [], 0
    for name, role, element_type, length in members:
        fields.append(StateField(name, role, element_type, length, offset))
        offset += length * np.dtype(DTYPES[element_type]).itemsize
    return StateDescription(tuple(fields), offset)


class StateLayout:
    """The struct as the record type `dtype`. `spans` maps its arrays to slices of the interpreter's flat state.

    `description` may come from a file, so one that cannot hold the state of `program` raises `ModelError`.
    """

    def __init__(self, program: Program, description: StateDescription) -> None:
        self.description, self._flat_size = description, program.initial_state.size
        fields = {field.name: field for field in description.fields}
        self.spans = dict(program.state_spans)
        types = {name: program.values[name].type for name in self.spans}
        if program.has_supervisor:
            name = next((field.name for field in description.fields if field.role == "supervisor"), "supervisor")
            self.spans[name] = slice(sum(delay.initial.size for delay in program.delays), self._flat_size)
            types[name] = "i32"
        for name, span in self.spans.items():
            field, size = fields.get(name), span.stop - span.start
            if field is None or field.role == "counter" or field.type != types[name] or field.length < size:
                raise ModelError(f"the state layout has no array {name!r} of at least {size} {types[name]} elements")
        formats = [
            (DTYPES[field.type], () if field.role == "counter" else (field.length,)) for field in fields.values()
        ]
        offsets = [field.offset for field in fields.values()]
        try:
            self.dtype = np.dtype(
                {"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": description.byte_count}
            )
        except (ValueError, OverflowError) as error:
            raise ModelError(f"the state layout is invalid: {error}") from error

    def flatten_records(self, records: Array) -> Array:
        """Return the flat state of each record, with shape (records, elements)."""
        states = np.empty((len(records), self._flat_size))
        for name, span in self.spans.items():
            states[:, span] = records[name][:, : span.stop - span.start]
        return states

    def allocate_record(self) -> Array:
        """Return an array of one record of zeros, aligned to a cache line."""
        buffer = bytearray(self.dtype.itemsize + MAX_ALIGNMENT)
        return np.ndarray(1, self.dtype, buffer, -int(FFI.cast("size_t", FFI.from_buffer(buffer))) % MAX_ALIGNMENT)

    def create_state(self, state: Array) -> Array:
        """Return the flat `state` as an array of one record."""
        record = self.allocate_record()
        for name, span in self.spans.items():
            record[name][0, : span.stop - span.start] = state[span]
        return record
