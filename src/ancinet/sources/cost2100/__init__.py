"""The COST 2100 channel model (Liu et al., 2012), for one base station and single-antenna users."""
