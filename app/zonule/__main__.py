"""Lets `python -m zonule` stand in for the `zonule` command."""

from zonule.cli.main import main

if __name__ == "__main__":
    main()
