"""What each word length costs on the target, for the word-length search."""

from typing import NamedTuple


class OperationCosts(NamedTuple):
    """Instructions for each 16 elements of a result. A pair has them for 16-bit operands and for 32-bit ones."""

    lookup: tuple[int, int]
    product: tuple[int, int]
    clamp: tuple[int, int]
    addition: tuple[int, int]
    affine: tuple[int, int]  # without its terms
    column: tuple[int, int]  # of a dense term
    diagonal: tuple[int, int]
    flush: int  # of the 32-bit accumulator, which longer weights need
    conversion: int
    unpacked_column: int = 0  # added where the weights are too long for three rows to share two FPU accumulators


VECTOR_COSTS = OperationCosts((22, 130), (1, 22), (2, 4), (1, 12), (7, 30), (2, 10), (4, 12), 6, 10)
# On PowerPC an accumulator has 53 bits, so it needs no flush.
FPU_COSTS = OperationCosts((350, 1350), (50, 130), (60, 80), (60, 160), (130, 320), (22, 52), (45, 115), 16, 50, 11)
