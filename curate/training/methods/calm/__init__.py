"""CALM, the concept-aware language model: Zhou et al. 2021, arXiv:2011.07956."""
