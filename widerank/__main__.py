"""`python -m widerank`."""

from widerank.cli import main

if __name__ == "__main__":
    main()
