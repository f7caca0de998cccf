"""Map the top-level source directories into the one package `vibroc`. All other settings are in pyproject.toml."""

from setuptools import find_namespace_packages, setup

DIRECTORIES = {"vibroc": "api"} | {f"vibroc.{name}": name for name in ("core", "csrc", "codegen", "identify", "sim")}

setup(
    package_dir=DIRECTORIES,
    packages=[
        f"{package}{suffix}"
        for package, directory in DIRECTORIES.items()
        for suffix in ("", *(f".{name}" for name in find_namespace_packages(directory, exclude=["*__pycache__"])))
    ],
)
