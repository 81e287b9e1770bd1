name: rmsprop
alpha: 0.99
