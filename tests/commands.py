"""Runs the command line, in this process or in a new one, and checks its exit status."""

import contextlib
import io
import os
import subprocess
import sys
import warnings
from unittest import mock

from vibroc.cli.main import main


def _split_arguments(command_line):
    return command_line.split() if isinstance(command_line, str) else list(command_line)


def run_process(directory, command_line, status=0, **environment):
    arguments = [sys.executable, "-m", "vibroc", *_split_arguments(command_line)]
    process = subprocess.run(arguments, cwd=directory, capture_output=True, text=True, env=os.environ | environment)
    assert process.returncode == status, process.stderr
    return process


def run_command(directory, command_line, status=0):
    """As `run_process`, without the second that a new process takes to import the libraries."""
    arguments, code = ["vibroc", *_split_arguments(command_line)], 0
    streams = [io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2)]
    with (
        contextlib.chdir(directory),
        mock.patch.multiple(sys, argv=arguments, stdout=streams[0], stderr=streams[1]),
        mock.patch.object(warnings, "formatwarning"),
    ):
        try:
            main()
        except SystemExit as error:
            code = error.code or 0
        if isinstance(code, str):
            print(code, file=sys.stderr)
            code = 1
    process = subprocess.CompletedProcess(arguments, code, *(stream.buffer.getvalue().decode() for stream in streams))
    assert process.returncode == status, process.stderr
    return process
