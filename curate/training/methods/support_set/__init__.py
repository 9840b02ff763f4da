"""Support-set bottlenecks (Patrick et al. 2021, arXiv:2010.02824), for captioned clips.

It is not checked against its authors' code, of which none was found. Nor are its defaults checked against the paper.
"""
