"""`python -m ecoc_keras` is the same as the `ecoc-keras` command."""

from ecoc_keras.cli import main

if __name__ == "__main__":
    main()
