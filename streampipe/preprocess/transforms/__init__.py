"""A user's torchvision chain: the steps that fold into the fused kernel, and the rest."""
