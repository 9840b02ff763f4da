"""One file for each training method. `catalogue.py` names them."""
