name: wide_catch
id: wide_catch:WideCatch-v0
frame_size: 60
frame_stack: 1
options:
  cells: 12
  cell_pixels: 5
