# The control for self, as an option that a sweep can list beside other attentions.
defaults: [self]
equalize: true
