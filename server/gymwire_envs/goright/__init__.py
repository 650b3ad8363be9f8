"""The GoRight corridor of Talvitie et al., and its variant with two prizes."""
