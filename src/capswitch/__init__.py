"""Switch RL-trained image captioners from generic to discriminative captions."""
