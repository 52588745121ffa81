"""The model as proof obligations, and those as pySMT formulas."""
