"""Fills an environment with the oldest declared dependencies: python scripts/oldest.py ENV"""

import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

ROOT, ENV = Path(__file__).parents[1], Path(sys.argv[1])
settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
extras = [each for extra in settings["project"]["optional-dependencies"].values() for each in extra]
pins = [each.replace(">=", "==") for each in [*settings["project"]["dependencies"], *extras]]
pins.append("pyarrow<22")  # The newest refuses to load beside NumPy 1, and does not tell pip.
install = [ENV / "bin/python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
subprocess.run([*install, *pins, *settings["dependency-groups"]["test"]], check=True)

# The editable install is a few small files, and copying them spares a second build.
packages = Path(sysconfig.get_path("purelib"))
target = ENV / packages.relative_to(sys.prefix)
for path in packages.glob("*polars_eval*"):
    (shutil.copytree if path.is_dir() else shutil.copy)(path, target / path.name)
command = (Path(sys.prefix) / "bin/polars-eval").read_text().partition("\n")[2]
(ENV / "bin/polars-eval").write_text(f"#!{(ENV / 'bin/python').absolute()}\n{command}")
(ENV / "bin/polars-eval").chmod(0o755)
