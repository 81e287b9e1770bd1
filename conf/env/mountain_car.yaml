# MountainCar-v0 with the shaped reward of Chang et al. 2022.
name: mountain_car
id: attnrl/MountainCar-v0
options:
  hide_velocity: false
