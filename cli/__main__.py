"""`python -m curate_cli`, which is how `torchrun -m` starts it."""

from .main import main

if __name__ == "__main__":
    main()
