"""Print pip constraints that hold each library of a user's installation at its declared lower bound."""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
for requirement in (*project["dependencies"], *extras["dask"], *extras["kidney"]):
    bound = re.match(r"([\w.-]+)(?:\[.*\])?>=([\w.]+)", requirement)
    if bound is None:
        sys.exit(f"{requirement!r} has no lower bound to test. Write it as name>=version.")
    print(f"{bound[1]}=={bound[2]}")
