# Any Gymnasium id, or module:Name-v0 for your own.
name: gym
id: CartPole-v1
