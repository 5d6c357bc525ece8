"""Stage 2: works out who each owner of GPU time is, and whether it is part of the job."""
