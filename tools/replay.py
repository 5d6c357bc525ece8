#!/usr/bin/env python3
"""Plays a raw driver recording through the real sources and recorder, and writes a capture.

python tools/replay.py RECORDING.json.gz OUT
"""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT), str(ROOT / "src")]

from fakes.replay import load, replay
from gpuwitness.errors import GpuwitnessError

if __name__ == "__main__":
    if len(sys.argv) != 3:
        print(__doc__, file=sys.stderr)
        sys.exit(2)
    try:
        replay(load(Path(sys.argv[1])), Path(sys.argv[2]))
    except GpuwitnessError as error:
        sys.exit(f"replay: {error}")
    except (OSError, EOFError, ValueError, KeyError, TypeError) as error:
        sys.exit(f"replay: cannot play {sys.argv[1]}: {error}")
