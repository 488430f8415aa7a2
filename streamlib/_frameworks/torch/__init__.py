"""The front for PyTorch. No other package imports torch."""
