"""Run `fanshot gpu-check` from a clone, on a machine that has PyTorch and transformers but no network.

    python kit.py gather 3.12 x86_64 [PACKAGE...]   `make gpu-kit`: download the wheels that such a machine lacks.
    python kit.py run [OPTION...]                   `make gpu-check`: run the check with them, and install nothing.

This is a script that needs only the standard library, since neither fanshot nor pip may be installed where it runs.
"""

import os
import platform
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

CLONE = Path(__file__).resolve().parents[3]
KITS = Path(os.environ.get("GPU_KIT") or CLONE / "gpu-kit").absolute()
"""It has a folder of wheels for each Python version and processor."""

SMALL_PACKAGES = (
    "filelock",
    "jsonschema-rs",
    "platformdirs",
    "psutil",
    "pydantic",
    "rich",
    "typer",
    "yarl",
)
"""What the check imports of fanshot's dependencies, apart from those below. A kit has these and what they need."""
LARGE_PACKAGES = ("pyarrow",)
"""Most machines with PyTorch have these, and they are several times a kit's size, so a kit has them only on request."""
MACHINE_PACKAGES = ("torch", "transformers")
"""The machine must have these. They bring NumPy, Jinja, regex, safetensors, tokenizers and the hub's client."""

_OLDEST_GLIBC_MINOR = 17
_NEWEST_GLIBC_MINOR = 28
"""PyTorch's own wheels need glibc 2.28."""


def gather(version: str = "", processor: str = "x86_64", *further_packages: str) -> int:
    """Download a kit, in place of any earlier one for the same Python and processor. Return an exit code."""
    if not re.fullmatch(r"3\.\d+", version):
        sys.exit("Name the Python of the machine with the GPU, as in: make gpu-kit PYTHON_VERSION=3.12")

    command = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:", "--implementation=cp"]
    command += [f"--python-version={version}", f"--constraint={CLONE / 'constraints.txt'}"]
    command.append(f"--platform=manylinux2014_{processor}")
    for minor in range(_OLDEST_GLIBC_MINOR, _NEWEST_GLIBC_MINOR + 1):
        command.append(f"--platform=manylinux_2_{minor}_{processor}")

    kit = KITS / f"{version}-{processor}"
    with TemporaryDirectory() as downloads:
        if subprocess.call([*command, f"--dest={downloads}", *SMALL_PACKAGES, *further_packages]):
            sys.exit(f"pip could not download the wheels for Python {version} on {processor}.")
        shutil.rmtree(kit, ignore_errors=True)
        kit.mkdir(parents=True)
        for wheel in Path(downloads).iterdir():
            shutil.copy(wheel, kit)

    sizes = [wheel.stat().st_size for wheel in kit.iterdir()]
    print(
        f"{kit} has {len(sizes)} wheels, of {sum(sizes) / 1e6:.0f} MB. Copy the clone with it, and run: make gpu-check"
    )
    return 0


def run(*options: str) -> int:
    """Run the check with the clone's code and this Python's kit, if there is one. Return its exit code."""
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    with TemporaryDirectory() as folder:
        site = Path(folder)
        for wheel in KITS.glob(f"{version}-{platform.machine()}/*.whl"):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(site)
        _require_packages(site, version)
        _link_fanshot(site)

        import_path = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
        # A safe path leaves out the current folder, whose `fanshot` has no subpackages and would hide this one.
        environment = os.environ | {"PYTHONPATH": import_path, "PYTHONSAFEPATH": "1"}
        with subprocess.Popen([sys.executable, "-m", "fanshot.cli", "gpu-check", *options], env=environment) as check:
            try:
                return check.wait()
            except KeyboardInterrupt:  # The check has had the same signal, and needs the folder until it has ended.
                return check.wait()


def _require_packages(site: Path, version: str) -> None:
    """Exit with one message that names every package which neither the machine nor the kit has."""
    missing = []
    for package in (*MACHINE_PACKAGES, *LARGE_PACKAGES, *SMALL_PACKAGES):
        module = package.replace("-", "_")
        if not find_spec(module) and not PathFinder.find_spec(module, [str(site)]):
            missing.append(package)
    if not missing:
        return

    lack = f"The check needs {', '.join(missing)}, which {sys.executable} lacks."
    if not set(missing).isdisjoint(MACHINE_PACKAGES):
        sys.exit(f"{lack} Name a Python that has PyTorch and transformers: make gpu-check PYTHON=PATH")

    remedy = f"make gpu-kit PYTHON_VERSION={version} PROCESSOR={platform.machine()}"
    large = [package for package in missing if package in LARGE_PACKAGES]
    if large:
        remedy += f" WITH='{' '.join(large)}'"
    sys.exit(f"{lack} On a machine with a network, run this, and copy the folder gpu-kit here: {remedy}")


def _link_fanshot(site: Path) -> None:
    """Lay the clone's folders out as they install, with the entry points by which fanshot and vLLM find its parts."""
    settings: dict[str, Any] = tomllib.loads((CLONE / "pyproject.toml").read_text())
    package = site / "fanshot"
    package.mkdir()
    for name, folder in settings["tool"]["setuptools"]["package-dir"].items():
        if name == "fanshot":
            for file in (CLONE / folder).glob("*.py"):
                (package / file.name).symlink_to(file)
        else:
            (package / name.removeprefix("fanshot.")).symlink_to(CLONE / folder)

    lines = []
    for group, targets in settings["project"]["entry-points"].items():
        lines.append(f"[{group}]")
        lines += [f"{name} = {target}" for name, target in targets.items()]

    [version] = re.findall(r'__version__ = "(.+)"', (package / "__init__.py").read_text())
    metadata = site / f"fanshot-{version}.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: fanshot\nVersion: {version}\n")
    (metadata / "entry_points.txt").write_text("\n".join(lines))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["gather", *arguments]:
            sys.exit(gather(*arguments))
        case ["run", *arguments]:
            sys.exit(run(*arguments))
        case _:
            sys.exit(__doc__)
