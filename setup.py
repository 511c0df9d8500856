"""Builds the daemon and libechod with Autotools, and puts both into the Python package."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py
from setuptools.command.install import install
from setuptools.errors import ExecError

ROOT = Path(__file__).resolve().parent
# A copy is built, so the checkout may be read-only, or configured in place.
NOT_SOURCES = shutil.ignore_patterns(
    ".*", "build", "dist", "config.status", "*.o", "*.lo", "*.a", "*.la"
)


def build_native(package: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        tree = Path(shutil.copytree(ROOT, Path(folder, "echod"), ignore=NOT_SOURCES))
        commands = [["./configure", "--quiet"], ["make", f"-j{os.cpu_count()}"]]
        if shutil.which("autoreconf") or not (tree / "configure").exists():
            commands.insert(0, ["autoreconf", "--install"])
        for command in commands:
            try:
                subprocess.run(command, cwd=tree, check=True)
            except (OSError, subprocess.CalledProcessError) as cause:
                raise ExecError(
                    f"{command[0]} failed ({cause}). echod needs a C compiler, Autotools and some "
                    "libraries: `./bootstrap build` installs them, or lists the packages."
                ) from None
        (package / "bin").mkdir(parents=True, exist_ok=True)
        for program in ("echod", "echoctl"):
            shutil.copy(tree / program, package / "bin")
        for library in tree.glob(".libs/libechod*.so"):
            shutil.copy(library, package)


class BuildWithNative(build_py):
    def run(self) -> None:
        super().run()
        packages = ROOT / "client/python" if self.editable_mode else Path(self.build_lib)
        build_native(packages / "echod")


class InstallToPlatform(install):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.install_lib = self.install_platlib


class WheelForAnyPython(bdist_wheel):
    """ctypes ties the package to a platform, but to no version of Python."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


class NativeDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


setup(
    version=re.findall(r"AC_INIT\(\[echod\], \[(.+?)\]", (ROOT / "configure.ac").read_text())[0],
    distclass=NativeDistribution,
    cmdclass={
        "bdist_wheel": WheelForAnyPython,
        "build_py": BuildWithNative,
        "install": InstallToPlatform,
    },
    options={"build": {"build_base": "build/python"}},
)
