"""Runs Biome, which checks and formats the JavaScript and CSS, and fetches it first if need be."""

import os
import sys

from support.servers import Unavailable, program

if __name__ == "__main__":
    try:
        os.execv(program("biome", "biome=2.4.10"), ["biome", *sys.argv[1:]])
    except Unavailable as error:
        sys.exit(str(error))
