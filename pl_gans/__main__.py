"""`python -m pl_gans` is `pl-gans`."""

from pl_gans.cli import main

if __name__ == "__main__":
    main()
