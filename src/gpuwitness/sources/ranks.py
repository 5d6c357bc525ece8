"""Where launchers such as torchrun, mpirun and srun put a process's rank."""

RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID")
"""One launcher may run inside another, so the innermost comes first."""
