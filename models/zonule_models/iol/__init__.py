"""Intraocular lens power: formulas, the two-eye calculation, outcomes and learned refinements.

`evaluation.power` and `evaluation.refraction` run one formula on arrays of eyes, and
`calculation.calculate` makes what a printed sheet shows.
"""
