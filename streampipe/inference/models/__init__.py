"""The kinds of model that can be loaded, each with the preprocessing that it was trained with."""
