"""`fit`: makes a predictor from a profile's rows."""
