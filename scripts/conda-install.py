"""conda-install.py PREFIX PIN...: installs packages from conda-forge, with no conda program.

Mirrors and proxies are read from rattler's shared configuration and from pixi's.
"""

import asyncio
import os
import sys

from rattler import Client, Config, Gateway, VirtualPackage, install, solve


async def main(prefix: str, pins: list[str]) -> None:
    config = Config.load_from_default_locations("pixi")
    records = await solve(
        ["conda-forge"],
        pins,
        gateway=Gateway.from_config(config),
        virtual_packages=VirtualPackage.detect(),
    )
    await install(records, prefix, client=Client.from_config(config), show_progress=False)


asyncio.run(main(sys.argv[1], sys.argv[2:]))
# Rattler's threads may still be running, and they can crash an interpreter that shuts down in the usual way.
os._exit(0)
