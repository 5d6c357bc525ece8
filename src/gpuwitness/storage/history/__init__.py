"""A directory of rolling captures, and one report from any period of it. See docs/serve.md."""
