# Any single-player EnvPool id except Atari's, such as Procgen's and MiniGrid's. It needs the extra attnrl[envpool].
name: envpool
backend: envpool
id: StarpilotEasy-v0
frame_stack: 1
