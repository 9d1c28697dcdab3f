"""Reading a network's raw outputs. Each layout has a function that gives results in tensor pixels, or None."""
