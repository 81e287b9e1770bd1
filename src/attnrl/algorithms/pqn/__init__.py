"""Parallelized Q-network (Gallici et al. 2024): Q(λ) on fresh rollouts, without replay or a target network."""
