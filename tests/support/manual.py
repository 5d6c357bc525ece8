"""The manual's Python examples."""

import re

from fakes import paths

DOCS = paths.ROOT / "docs"


def examples(page):
    return re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
