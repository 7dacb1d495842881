"""What to do with a trained run: act, evaluate, watch and export."""
