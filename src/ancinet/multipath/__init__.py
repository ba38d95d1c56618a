"""The path model that channels and precoders share. Codecs use `coder`, `precoder_coder` and `learning` alone.

the model    geometry, atoms, algebra
fitting      pursuit finds paths; gains solves for their gains and refines their positions
rounding     budget searches the step; rounding, plans and placing turn paths into records
the payload  syntax codes records with the tables of priors; records turns them back into paths
batches      channel_kernels, precoder_kernels
"""
