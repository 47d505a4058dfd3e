"""Installs conda-forge packages without conda or root.

Usage: conda_forge.py FOLDER SPEC ...
"""

import asyncio
import os
import sys

from rattler import VirtualPackage, install, solve


async def install_into(folder: str, specs: list[str]) -> None:
    records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=folder, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install_into(sys.argv[1], sys.argv[2:]))
    # Rattler's threads can crash the interpreter while it shuts down.
    os._exit(0)
