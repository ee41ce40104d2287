"""`fit`: makes a predictor from a profile's rows.

`kernels` fits rows that have each kernel's own time, and `networks` rows that have only a whole network's.
"""
