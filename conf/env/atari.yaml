# No-op starts and no sticky actions, like the published tables.
name: atari
backend: ale
id: Pong
