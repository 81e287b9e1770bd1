# The control for query, as an option that a sweep can list beside other attentions.
defaults: [query]
equalize: true
