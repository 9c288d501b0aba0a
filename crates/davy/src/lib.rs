//! A deep-learning framework with PyTorch's semantics: tensors, autograd, layers and optimisers.
