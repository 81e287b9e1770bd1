"""Worker processes, signals, seeds and hardware. Nothing here depends on reinforcement learning."""
