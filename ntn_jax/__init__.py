"""The Neural Tensor Network (NTN) and the searches that train it."""
