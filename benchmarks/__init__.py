"""arrayfit beside its peers, in one run and on the same arrays."""
