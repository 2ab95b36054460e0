"""The reader: a small model that says what a message asks for, and what its sentences tell.

`windows` cuts a message up, one of the `backbones` gives a vector for each token, and `reading`
turns those into chances. `training/README.md` defines the labels.
"""
