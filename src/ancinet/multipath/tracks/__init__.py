"""Tracks: paths that are followed from report to report, each with its Doppler shift.

the model    waves gives their atoms over space and time, and their inner products
both ends    state holds the tracks and applies an update; syntax codes it, with tables
the handset  fitting says how the tracks miss its latest estimates; encoder and rounding turn that into an update
"""
