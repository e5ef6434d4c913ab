"""`python -m restride` is the `restride` command."""

from _restride_command import main

if __name__ == "__main__":
    main()
