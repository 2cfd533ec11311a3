"""The entry point of `catdog-tune` and of `python -m catdog_tune`."""

from tuner.cli.main import main

__all__ = ["main"]

if __name__ == "__main__":
    main()
