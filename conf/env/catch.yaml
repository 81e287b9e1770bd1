# A paddle catches a falling ball: +1 or -1 per episode.
name: catch
id: attnrl/Catch-v0
frame_size: 60
frame_stack: 1
