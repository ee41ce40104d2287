"""Random graphs for `collect` to time. `sampler.py` chooses among what the other modules draw.

A seed must keep giving the same graph, so the order of the random draws in these modules matters.
"""
