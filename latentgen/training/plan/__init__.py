"""Sizes and step counts, from the budget, the data's shape and size, and the kind of device.

Budgets are counted in arithmetic and never timed, so that the same command gives the same result.
"""
