"""The `foretune` command. Each module imports the library inside its command, so `--help` is quick."""
