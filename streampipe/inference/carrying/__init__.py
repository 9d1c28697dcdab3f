"""Results for the frames that the model does not see."""
