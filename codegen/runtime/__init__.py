"""Execution of programs on the host: the interpreter, the float64 virtual machine and the C toolchain."""
