import sys

from ratchet.build.reports import main

if __name__ == "__main__":
    sys.exit(main())
