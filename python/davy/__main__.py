"""`python -m davy`."""

from davy._cli import interpreter_options, main

if __name__ == "__main__":
    main(interpreter_options())
