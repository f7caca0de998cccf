"""The rules of the safety supervisor in NumPy. csrc/kernels/supervisor.h equals them, bit for bit."""
