"""What is kept on disk: saved models, pretrained checkpoints, and upgrades of older files."""
