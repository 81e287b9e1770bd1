"""What an agent attends to: overlays, saliency, faithfulness and video."""
