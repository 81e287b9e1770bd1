# Muon for the encoder's convolutions, and AdamW for all other parameters.
name: muon
