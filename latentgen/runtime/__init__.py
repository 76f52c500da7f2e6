"""The machine: its device, the processes that share a job, and signals."""
