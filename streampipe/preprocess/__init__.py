"""From a decoder's planes to a batch tensor."""
