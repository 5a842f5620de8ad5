"""`python -m foretune` is the `foretune` command."""

from foretune.cli.app import main

if __name__ == "__main__":
    main()
