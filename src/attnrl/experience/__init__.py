"""Collection and storage of experience: rollouts, episode statistics, returns and replay."""
