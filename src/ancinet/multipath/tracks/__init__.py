"""Tracks: paths that are followed from report to report, each with its Doppler shift.

the model    waves gives their atoms over space and time, and the least squares for them
both ends    state holds the tracks and applies an update; syntax codes it, with tables
the handset  fitting finds the best tracks for its latest estimates; encoder and rounding turn those into an update
"""
