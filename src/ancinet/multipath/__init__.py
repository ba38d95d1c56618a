"""The path model that channels and precoders share. Codecs use `model`, `coder`, `precoder_coder` and `learning` alone.

the model    geometry, atoms, targets, algebra; frames turns a link's data into its images
the tables   model holds them; priors learns them; porting carries them to another link; levels guesses some
fitting      sieve and pursuit find paths; gains solves for their gains and refines their positions
rounding     budget searches the step; rounding, plans and placing turn paths into records; effort bounds it all
the payload  syntax codes records; records turns them back into paths; residual and trellis code what they leave
precoders    alignment chooses what to fit, with hermitian's small matrices
memory       updates and update_kernels for precoders; tracks/ for channels
batches      channel_kernels, precoder_kernels, residual_kernels
"""
