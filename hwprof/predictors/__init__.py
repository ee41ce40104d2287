"""Predictors: how one is fitted (`fit`), how it predicts (`model`), its file, and the limits that it checks.

Three arrays recur in this package, each with one entry or row for each kernel:

- `rows`, of shape (kernels, len(COLUMNS)): the kernels' descriptions, from `features.describe_all`;
- `kinds`, of shape (kernels,): their kinds, as strings such as "conv" or "conv/int8";
- `shares`, of shape (kernels,): the fraction of its network's time that each one takes.
"""
