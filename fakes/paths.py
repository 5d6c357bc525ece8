"""Where the checkout and its data are."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT / "tests" / "data"
SAMPLES = Path(os.environ.get("GPUWITNESS_SAMPLES", ROOT.parent / "shared" / "samples"))
"""Other people's files, which are not in the repository. CONTRIBUTING.md says more."""
