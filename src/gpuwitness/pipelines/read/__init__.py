"""From paths and a period to analysed evidence, for `report`, `timeline` and `load()`.

`inputs.Inputs` opens each recording once, and analyses it as contiguous parts and the gaps between them.
"""
