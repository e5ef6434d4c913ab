"""Compiles the stock of common functions, for a wheel or an editable install."""

import os
import subprocess
import sys
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class StockHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # The stock is made in the source tree, where an editable install finds it too.
        source = os.path.join(self.root, "src")
        command = [sys.executable, "-B", "-m", "restride._stock.build"]
        subprocess.run(command, cwd=source, check=True)
        build_data["artifacts"].append("/src/restride/_stock/*.bin")
