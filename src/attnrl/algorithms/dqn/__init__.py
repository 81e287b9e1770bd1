"""Deep Q-learning from replay, and DRQN if the network is recurrent."""
