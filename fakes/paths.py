"""Where the checkout and its data are."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT / "tests" / "data"
SAMPLES = ROOT.parent / "shared" / "samples"
"""Other people's files, which are not in the repository. CONTRIBUTING.md says more."""
