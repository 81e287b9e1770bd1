device: gpu
