import sys

from fluidrl.cli import main

if __name__ == "__main__":
    sys.exit(main())
