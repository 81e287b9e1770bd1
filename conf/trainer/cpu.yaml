device: cpu
