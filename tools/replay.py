#!/usr/bin/env python3
"""Plays a raw driver recording through the real sources and recorder, and writes a capture.
Or plays a self-test's bundle through the checks, and exits with 1 if the outcome is not the recorded one.

python tools/replay.py RECORDING.json.gz OUT
python tools/replay.py BUNDLE.zip
"""

import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT), str(ROOT / "src")]

from fakes import bundles
from fakes.replay import load, replay
from gpuwitness.errors import GpuwitnessError
from gpuwitness.views.terminal import printable


def replay_bundle(path):
    differs = False
    for recorded in bundles.load(path):
        print(printable(recorded.gpu))
        replayed = bundles.replay(recorded, lambda mark, text: print(f"  {mark}  {printable(text)}"))
        differs |= bundles.outcome(replayed) != bundles.outcome(recorded)
    sys.exit("replay: that is not the recorded outcome" if differs else 0)


if __name__ == "__main__":
    is_bundle = len(sys.argv) == 2 and zipfile.is_zipfile(sys.argv[1])
    if len(sys.argv) != 3 and not is_bundle:
        print(__doc__, file=sys.stderr)
        sys.exit(2)
    try:
        if is_bundle:
            replay_bundle(sys.argv[1])
        replay(load(Path(sys.argv[1])), Path(sys.argv[2]))
    except GpuwitnessError as error:
        sys.exit(f"replay: {error}")
    except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
        sys.exit(f"replay: cannot play {sys.argv[1]}: {error}")
