"""The mathematics that every solver shares, written once against the array API.

Every array here has the batch axes and exactly two more, so that a number for each member has
shape (..., 1, 1) and broadcasts. Start at `ladder`, which chooses among the rest.
"""
